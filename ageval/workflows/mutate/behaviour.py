"""What a mutant does differently from the unchanged target, and the checks that might notice.

An attempt's behaviour is read as *traits*, such as its tools, an argument or its answer.
`UsualBehaviour` learns their values from the unchanged target, and `suggest_checks` turns the
traits that a fault changed into checks. This module is pure.
"""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from difflib import SequenceMatcher
from typing import Any, Literal

from ageval.analysis.value_diff import masked_world
from ageval.checks.subject import split_turns
from ageval.core.answers import find_answer
from ageval.core.nested import leaves, parse_if_json
from ageval.core.records import Attempt, Call
from ageval.core.text import without_free_text
from ageval.core.values import MISSING, canonical_json
from ageval.core.volatile import mask_clock

TraitKind = Literal[
    "tools", "argument", "paused_at", "world", "output", "figures", "answer", "quotes", "path"
]

# These are choices among a few values, so a new value is a change even where the old ones vary.
_CHOICE_KINDS = ("tools", "paused_at", "path")
_WORD = re.compile(r"\w[\w@.-]+\w")
_FIGURE = re.compile(r"\d+(?:[.,]\d+)*")
_PHRASE_WORDS = 4  # in a suggested `contains` or `not_contains`


@dataclass(frozen=True)
class Trait:
    """One aspect of an attempt's behaviour."""

    kind: TraitKind
    names: tuple[str, ...] = ()  # an argument's tool and name, or a key of the world or the output
    turn: int | None = None  # the earlier turn that it is about, if any


@dataclass(frozen=True)
class TraitChange:
    """A trait's value without a fault and with it. Either may be `MISSING`."""

    trait: Trait
    old: Any
    new: Any


@dataclass(frozen=True)
class SuggestedCheck:
    """A check, as a golden set would hold it."""

    check: dict[str, Any]
    turn: int | None  # the earlier turn that it belongs to, or None for the whole case


_TraitValues = dict[Trait, Any]
_TOOLS = Trait("tools")


class UsualBehaviour:
    """What the unchanged target does in each case, and which traits vary by themselves."""

    def __init__(self) -> None:
        self._by_case: dict[str, list[_TraitValues]] = {}
        self._unsteady: set[Trait] = set()  # a trait that varies in one case is trusted in none

    def learn(self, case: str, attempts: Sequence[Attempt]) -> None:
        """Take all the passing attempts at a case, in place of those learnt before."""
        seen = [_read_traits(attempt) for attempt in attempts]
        self._by_case[case] = seen
        # With other tools all else may differ too, which does not make it unsteady.
        comparable = [values for values in seen if values[_TOOLS] == seen[0][_TOOLS]]
        for trait in set[Trait]().union(*comparable):
            if trait.kind not in _CHOICE_KINDS and len(_distinct_values(comparable, trait)) > 1:
                self._unsteady.add(trait)

    def is_steady(self, trait: Trait) -> bool:
        return trait not in self._unsteady

    def find_changes(self, case: str, attempts: Sequence[Attempt]) -> list[TraitChange]:
        """Return the traits in which all these attempts are unusual, the most telling first."""
        if not attempts:
            return []
        old = self._by_case[case]
        new = [_read_traits(attempt) for attempt in attempts]
        changes = []
        for trait in old[0] | new[0]:
            if not self.is_steady(trait):
                continue
            if _distinct_values(old, trait).isdisjoint(_distinct_values(new, trait)):
                before, after = old[0].get(trait, MISSING), new[0].get(trait, MISSING)
                changes.append(TraitChange(trait, before, after))
        return changes


def _distinct_values(attempts: Sequence[_TraitValues], trait: Trait) -> set[str | None]:
    """Return a trait's values as JSON, with None for an attempt that lacks it."""
    return {canonical_json(values[trait]) if trait in values else None for values in attempts}


# Reading traits


def _read_traits(attempt: Attempt) -> _TraitValues:
    """Return the values of an attempt's traits, the most telling first."""
    calls = _tool_calls(attempt)
    values: _TraitValues = {_TOOLS: [call.name for call in calls]}
    for call in calls:
        for name, value in without_free_text(call.args).items():
            values.setdefault(Trait("argument", (call.name, name)), []).append(value)

    if not attempt.error:  # a refused call cuts an attempt short, and the rest then means nothing
        values[Trait("paused_at")] = attempt.paused_at
        world = masked_world(attempt)
        if isinstance(world, dict):
            for key, value in world.items():
                values[Trait("world", (key,))] = value
        values |= _output_traits(attempt.output)
        values[Trait("quotes")] = _quoted_results(attempt, calls)
        for turn, reply in enumerate(attempt.replies[:-1], 1):
            values |= _output_traits(reply.output, turn)
        values[Trait("path")] = list(attempt.path)
    return {trait: mask_clock(value, attempt.started) for trait, value in values.items()}


def _tool_calls(attempt: Attempt) -> list[Call]:
    return [call for call in attempt.calls if call.counts_as_tool]


def _output_traits(output: Any, turn: int | None = None) -> _TraitValues:
    values = {Trait("output", (key,), turn): value for key, value in _output_fields(output)}
    answer = find_answer(output)
    if answer is not None:
        # A model that rewords its answer still keeps to its figures.
        values[Trait("figures", turn=turn)] = sorted(set(_FIGURE.findall(answer)))
        values[Trait("answer", turn=turn)] = answer
    return values


def _output_fields(value: Any, path: str = "") -> Iterator[tuple[str, Any]]:
    """Yield an output's fields by dotted path, but not its answer or its list of all messages."""
    if isinstance(value, dict):
        for key, item in value.items():
            if path:
                yield from _output_fields(item, f"{path}.{key}")
            elif key not in ("answer", "messages"):
                yield from _output_fields(item, key)
    elif path or find_answer(value) is None:
        yield path, value


def _quoted_results(attempt: Attempt, calls: list[Call]) -> list[str]:
    """Return the names and codes from tools that the answer repeats, as a reworded one would."""
    words = set(_WORD.findall(find_answer(attempt.output) or ""))
    results = leaves([parse_if_json(call.result) for call in calls])
    return sorted({result for result in results if isinstance(result, str) and result in words})


# Suggesting checks


def suggest_checks(
    changes: Iterable[TraitChange], usual: UsualBehaviour, old: Attempt, new: Attempt
) -> Iterator[SuggestedCheck]:
    """Yield checks that `old` might pass and `new` fail, the plainest first. None is yet tried."""
    for change in changes:
        turn = change.trait.turn
        for check in _checks_for_change(change, usual, _turn_of(old, turn), _turn_of(new, turn)):
            yield SuggestedCheck(check, turn)


def _turn_of(attempt: Attempt, turn: int | None) -> Attempt:
    """Return one turn of an attempt, or the whole attempt if it has no such turn."""
    if turn is None:
        return attempt
    turns = list(split_turns(attempt))
    return turns[turn - 1] if turn <= len(turns) else attempt


def _checks_for_change(
    change: TraitChange, usual: UsualBehaviour, old: Attempt, new: Attempt
) -> Iterator[dict[str, Any]]:
    kind = change.trait.kind
    if kind in ("tools", "argument"):
        yield from _checks_on_tools(old, new, usual)
    elif kind == "paused_at":
        yield {"paused_at": change.old}
    elif kind == "world" and change.old is not MISSING:
        [key] = change.trait.names
        yield {"world": {key: change.old}}
    elif kind == "output" and change.old is not MISSING:
        [key] = change.trait.names
        yield _check_on_field(key, change.old)
    elif kind == "quotes":
        for quoted in change.old:
            yield {"contains": quoted}
    elif kind in ("figures", "answer"):
        yield from _checks_on_answer(find_answer(old.output) or "", find_answer(new.output) or "")
    elif kind == "path":
        for node in _not_among(new.path, old.path):
            yield {"forbidden_nodes": [node]}
        yield {"budget": {"model_calls": old.model_calls}}
        yield {"nodes": change.old}


def _not_among(items: Iterable[str], others: Sequence[str]) -> list[str]:
    """Return the distinct items that are not among the others, in order."""
    return [item for item in dict.fromkeys(items) if item not in others]


def _checks_on_tools(old: Attempt, new: Attempt, usual: UsualBehaviour) -> Iterator[dict[str, Any]]:
    # The first check has every steady argument, so that it catches more than this one fault.
    expected_calls: list[Any] = []
    for call in _tool_calls(old):
        arguments = {}
        for name, value in without_free_text(call.args).items():
            if usual.is_steady(Trait("argument", (call.name, name))):
                arguments[name] = value
        expected_calls.append({"name": call.name, "args": arguments} if arguments else call.name)
    yield {"tools": expected_calls}

    old_names = [call.name for call in _tool_calls(old)]
    new_names = [call.name for call in _tool_calls(new)]
    yield {"tools": old_names}
    for name in _not_among(new_names, old_names):
        yield {"forbidden_tools": [name]}


def _check_on_field(key: str, value: Any) -> dict[str, Any]:
    """Return a check that a field has exactly this value. An empty key is the whole output."""
    place = {"key": key} if key else {}
    if isinstance(value, str):
        literal = re.escape(value).replace("\\ ", " ")  # spaces need no escape, and read better
        return {"regex": {"pattern": f"^{literal}$", **place}}
    return {"json_schema": {"schema": {"const": value}, **place}}


def _checks_on_answer(old: str, new: str) -> Iterator[dict[str, Any]]:
    for figure in _not_among(_FIGURE.findall(old), _FIGURE.findall(new)):
        yield {"contains": figure}

    old_words, new_words = old.split(), new.split()
    lost_phrases: list[str] = []
    gained_phrases: list[str] = []
    matcher = SequenceMatcher(None, old_words, new_words)
    for tag, old_start, old_stop, new_start, new_stop in matcher.get_opcodes():
        if tag != "equal":
            lost_phrases += _short_phrases(old_words[old_start:old_stop])
            gained_phrases += _short_phrases(new_words[new_start:new_stop])
    for phrase in lost_phrases:
        yield {"contains": phrase}
    for phrase in gained_phrases:
        yield {"not_contains": phrase}
    yield {"equals": old}


def _short_phrases(words: list[str]) -> Iterator[str]:
    for start in range(0, len(words), _PHRASE_WORDS):
        phrase = " ".join(words[start : start + _PHRASE_WORDS]).strip(".,;:!?")
        if phrase:
            yield phrase
