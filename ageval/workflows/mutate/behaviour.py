"""An attempt's behaviour, as traits that can be told from those of the unchanged target."""

import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from ageval.analysis.value_diff import masked_world
from ageval.core.answers import find_answer
from ageval.core.nested import leaves, parse_if_json
from ageval.core.records import Attempt, Call
from ageval.core.text import without_free_text
from ageval.core.values import MISSING, canonical_json
from ageval.core.volatile import mask_clock

# `("tools",)`, `("argument", tool, name)`, `("output", key)` and the like, the most telling first.
Trait = tuple[str, ...]
Traits = dict[Trait, Any]
_WORD = r"\w[\w@.-]+\w"
_CHOICES = ("tools", "paused_at", "path")  # a value that the case never had is news


def traits_of(attempt: Attempt) -> Traits:
    calls = tool_calls(attempt)
    found: Traits = {("tools",): [call.name for call in calls]}
    for call in calls:
        for name, value in without_free_text(call.args).items():
            found.setdefault(("argument", call.name, name), []).append(value)
    if not attempt.error:  # or a refused call cut it short
        found[("paused_at",)] = attempt.paused_at
        if isinstance(world := masked_world(attempt), dict):
            found |= {("world", key): value for key, value in world.items()}
        found |= _outputs(attempt.output)
        found[("quotes",)] = _quotes(attempt, calls)
        found |= _earlier_outputs(attempt)
        found[("path",)] = list(attempt.path)
    return {trait: mask_clock(value, attempt.started) for trait, value in found.items()}


def tool_calls(attempt: Attempt) -> list[Call]:
    return [call for call in attempt.calls if call.counts_as_tool]


def _quotes(attempt: Attempt, calls: list[Call]) -> list[str]:
    """The names and codes from tools that the answer repeats, as a reworded one still does."""
    words = set(re.findall(_WORD, find_answer(attempt.output) or ""))
    results = leaves([parse_if_json(call.result) for call in calls])
    return sorted({each for each in results if isinstance(each, str) and each in words})


def _earlier_outputs(attempt: Attempt) -> Traits:
    return {
        ("turn", str(number), *trait): value
        for number, reply in enumerate(attempt.replies[:-1], 1)
        for trait, value in _outputs(reply.output).items()
    }


def split_turn(trait: Trait) -> tuple[int | None, Trait]:
    """The number of the earlier turn that it is about, if any, and the trait within that turn."""
    return (int(trait[1]), trait[2:]) if trait[0] == "turn" else (None, trait)


def _outputs(output: Any) -> Traits:
    found: Traits = {("output", key): value for key, value in _fields(output)}
    if (answer := find_answer(output)) is not None:
        # A model that rewords its answer still keeps to its figures.
        found[("figures",)], found[("answer",)] = sorted(set(figures_in(answer))), answer
    return found


def figures_in(text: str) -> list[str]:
    return re.findall(r"\d+(?:[.,]\d+)*", text)


def _fields(value: Any, path: str = "") -> Iterator[tuple[str, Any]]:
    """The output's, but for its answer, and for the messages that hold all that happened."""
    if isinstance(value, dict):
        for key, item in value.items():
            if path or key not in ("answer", "messages"):
                yield from _fields(item, f"{path}.{key}" if path else key)
    elif path or find_answer(value) is None:
        yield path, value


class Usual:
    """What the unchanged target does in each case, and what it is not steady in."""

    def __init__(self) -> None:
        self._seen: dict[str, list[Traits]] = {}
        self._unsteady: set[Trait] = set()  # in any case

    def learn(self, case: str, attempts: Sequence[Attempt]) -> None:
        seen = self._seen[case] = [traits_of(each) for each in attempts]
        for trait in {trait for each in seen for trait in each if trait[0] not in _CHOICES}:
            alike = [each for each in seen if each[("tools",)] == seen[0][("tools",)]]
            if len(_values(alike, trait)) > 1:
                self._unsteady.add(trait)

    def changed(self, case: str, attempts: Sequence[Attempt]) -> dict[Trait, tuple[Any, Any]]:
        """The traits in which every one of these attempts is unusual, each with both values."""
        old, new = self._seen[case], [traits_of(each) for each in attempts]
        traits = (t for t in old[0] | new[0] if t not in self._unsteady) if new else ()
        return {
            trait: (old[0].get(trait, MISSING), new[0].get(trait, MISSING))
            for trait in traits
            if _values(old, trait).isdisjoint(_values(new, trait))
        }

    def is_steady(self, trait: Trait) -> bool:
        return trait not in self._unsteady


def _values(attempts: Sequence[Mapping[Trait, Any]], trait: Trait) -> set[str | None]:
    return {canonical_json(each[trait]) if trait in each else None for each in attempts}
