"""Checks that might catch a change in behaviour, the plainest first. Each is then tried."""

import re
from collections.abc import Iterable, Iterator, Sequence
from difflib import SequenceMatcher
from itertools import islice
from typing import Any

from ageval.checks.subject import split_turns
from ageval.core.answers import find_answer
from ageval.core.records import Attempt
from ageval.core.text import without_free_text
from ageval.core.values import MISSING
from ageval.workflows.mutate.behaviour import Trait, Usual, figures_in, split_turn, tool_calls

Check = dict[str, Any]
_PHRASE = 4  # words


def candidates(
    changed: dict[Trait, tuple[Any, Any]], usual: Usual, old: Attempt, new: Attempt
) -> Iterator[tuple[Check, int | None]]:
    """Each with the earlier turn that it belongs to, or `None` if it is for the whole case."""
    for trait, (before, _) in changed.items():
        turn, within = split_turn(trait)
        parts = [_part(each, turn) for each in (old, new)]
        yield from ((check, turn) for check in _of_trait(within, before, usual, *parts))


def _part(attempt: Attempt, turn: int | None) -> Attempt:
    return next(islice(split_turns(attempt), turn - 1, None), attempt) if turn else attempt


def _of_trait(
    trait: Trait, before: Any, usual: Usual, old: Attempt, new: Attempt
) -> Iterator[Check]:
    kind = trait[0]
    if kind in ("tools", "argument"):
        yield from _of_tools(old, new, usual)
    elif kind == "paused_at":
        yield {"paused_at": before}
    elif kind == "world" and before is not MISSING:
        yield {"world": {trait[1]: before}}
    elif kind == "output" and before is not MISSING:
        yield _of_value(before, trait[1])
    elif kind == "quotes":
        yield from ({"contains": each} for each in before)
    elif kind in ("figures", "answer"):
        yield from _of_answer(find_answer(old.output) or "", find_answer(new.output) or "")
    elif kind == "path":
        yield from ({"forbidden_nodes": [node]} for node in _gained(old.path, new.path))
        yield {"budget": {"model_calls": old.model_calls}}
        yield {"nodes": before}


def _gained(old: Sequence[str], new: Iterable[str]) -> list[str]:
    return [each for each in dict.fromkeys(new) if each not in old]


def _of_tools(old: Attempt, new: Attempt, usual: Usual) -> Iterator[Check]:
    """With every argument that holds still, so that it catches more than this one fault."""
    calls: list[Any] = []
    for call in tool_calls(old):
        firm = without_free_text(call.args).items()
        args = {key: item for key, item in firm if usual.is_steady(("argument", call.name, key))}
        calls.append({"name": call.name, "args": args} if args else call.name)
    names = [call.name for call in tool_calls(old)]
    yield from ({"tools": calls}, {"tools": names})
    asked = (call.name for call in tool_calls(new))
    yield from ({"forbidden_tools": [name]} for name in _gained(names, asked))


def _of_value(value: Any, key: str) -> Check:
    where = {"key": key} if key else {}
    if isinstance(value, str):
        return {"regex": {"pattern": f"^{_literal(value)}$", **where}}
    return {"json_schema": {"schema": {"const": value}, **where}}


def _literal(text: str) -> str:
    return re.escape(text).replace("\\ ", " ")


def _of_answer(old: str, new: str) -> Iterator[Check]:
    yield from ({"contains": each} for each in _gained(figures_in(new), figures_in(old)))
    before, after = old.split(), new.split()
    runs = [
        run for tag, *run in SequenceMatcher(None, before, after).get_opcodes() if tag != "equal"
    ]
    for name, words in (
        *(("contains", before[i:j]) for i, j, _, _ in runs),
        *(("not_contains", after[k:m]) for _, _, k, m in runs),
    ):
        for start in range(0, len(words), _PHRASE):
            if phrase := " ".join(words[start : start + _PHRASE]).strip(".,;:!?"):
                yield {name: phrase}
    yield {"equals": old}
