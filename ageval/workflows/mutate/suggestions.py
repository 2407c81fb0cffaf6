"""The checks that might notice what a fault changed.

Each pins the part that changed, and leaves the rest of a list or a text free: a check of the whole
would fail at the next harmless edit. The tester tries them. This module is pure.
"""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from difflib import SequenceMatcher
from typing import Any

from ageval.checks.subject import split_turns
from ageval.core.answers import find_answer
from ageval.core.records import Attempt, Call
from ageval.core.text import without_free_text
from ageval.core.values import MISSING, canonical_json
from ageval.workflows.mutate.behaviour import (
    FIGURE,
    Aspect,
    AspectChange,
    UsualBehaviour,
    tool_calls,
)

_WrittenCheck = dict[str, Any]

_PHRASE_WORDS = 4  # in a suggested `contains` or `not_contains`
_MAX_WHOLE_LENGTH = 120  # characters of a value that a check may pin whole


@dataclass(frozen=True)
class SuggestedCheck:
    """A check, as a golden set would hold it."""

    check: _WrittenCheck
    turn: int | None  # the earlier turn that it belongs to, or None for the whole case


def suggest_checks(
    changes: Iterable[AspectChange], usual: UsualBehaviour, old: Attempt, new: Attempt
) -> Iterator[SuggestedCheck]:
    """Yield checks that `old` might pass and `new` fail, the plainest first. None is yet tried."""
    for change in changes:
        turn = change.aspect.turn
        for check in _checks_for_change(change, usual, _turn_of(old, turn), _turn_of(new, turn)):
            yield SuggestedCheck(check, turn)


def _turn_of(attempt: Attempt, turn: int | None) -> Attempt:
    """Return one turn of an attempt, or the whole attempt if it has no such turn."""
    if turn is None:
        return attempt
    turns = list(split_turns(attempt))
    return turns[turn - 1] if turn <= len(turns) else attempt


def _checks_for_change(
    change: AspectChange, usual: UsualBehaviour, old: Attempt, new: Attempt
) -> Iterator[_WrittenCheck]:
    kind = change.aspect.kind
    if kind == "tools":
        yield from _checks_on_tools(change, usual, old)
    elif kind == "argument":
        yield from _checks_on_argument(change, usual, old)
    elif kind == "paused_at":
        yield {"paused_at": change.old}
    elif kind == "world":
        yield from _checks_on_world(change, usual)
    elif kind == "output":
        yield from _checks_on_field(change, usual)
    elif kind in ("figures", "quotes"):
        yield from _checks_on_figures(change, old)
    elif kind == "answer" and usual.varies(change.aspect):
        yield {"length": {"min": 1}}
    elif kind == "answer":
        yield from _checks_on_answer(find_answer(old.output) or "", find_answer(new.output) or "")
    elif kind == "path":
        yield from _checks_on_path(change, usual, old)


def _can_pin_whole(change: AspectChange, usual: UsualBehaviour) -> bool:
    """Return whether the old value is short, and no case has shown that it may vary."""
    return change.old is not MISSING and _is_short(change.old) and not usual.varies(change.aspect)


def _has_gone(change: AspectChange) -> bool:
    return change.new in (MISSING, None, "")


def _is_short(value: Any) -> bool:
    return len(canonical_json(value)) <= _MAX_WHOLE_LENGTH


# Tools and nodes


def _checks_on_tools(
    change: AspectChange, usual: UsualBehaviour, old: Attempt
) -> Iterator[_WrittenCheck]:
    for name in dict.fromkeys(change.lost):
        calls = [call for call in tool_calls(old) if call.name == name]
        expected = [_expect_call(call, usual, old.case) for call in calls]
        for call in expected:
            yield _at_least([call])
        for count in range(1, len(calls) + 1):
            yield _at_least([name] * count)
    for name in dict.fromkeys(change.gained):
        yield {"forbidden_tools": [name]}
    if _can_pin_whole(change, usual):  # nothing less holds an order, or forbids a repeat
        yield {"tools": change.old}
    if change.gained and not usual.varies(change.aspect):
        yield {"budget": {"tool_calls": old.tool_calls}}


def _checks_on_argument(
    change: AspectChange, usual: UsualBehaviour, old: Attempt
) -> Iterator[_WrittenCheck]:
    tool, argument = change.aspect.names
    for call in tool_calls(old):
        value = without_free_text(call.args).get(argument, MISSING)
        if call.name == tool and value in change.lost:
            yield _at_least([_expect_call(call, usual, old.case)])
            yield _at_least([{"name": tool, "args": {argument: value}}])
    if not usual.varies(Aspect("tools")) and not usual.varies(change.aspect):
        # The same values may have come in another order, or gone to other calls.
        calls = [_expect_call(call, usual, old.case) for call in tool_calls(old)]
        if _is_short(calls):
            yield {"tools": calls}


def _expect_call(call: Call, usual: UsualBehaviour, case: str) -> Any:
    """Return a call with every argument that it always has, to catch more than one fault."""
    arguments = {}
    for name, value in without_free_text(call.args).items():
        if _is_short(value) and usual.always_has(
            case, Aspect("argument", (call.name, name)), value
        ):
            arguments[name] = value
    return {"name": call.name, "args": arguments} if arguments else call.name


def _at_least(calls: list[Any]) -> _WrittenCheck:
    return {"tools": {"calls": calls, "match": "superset"}}


def _checks_on_path(
    change: AspectChange, usual: UsualBehaviour, old: Attempt
) -> Iterator[_WrittenCheck]:
    for node in dict.fromkeys(change.gained):
        yield {"forbidden_nodes": [node]}
    for node in dict.fromkeys(change.lost):
        yield {"nodes": {"names": [node], "match": "superset"}}
    if not usual.varies(change.aspect):
        yield {"budget": {"model_calls": old.model_calls}}
        for node in dict.fromkeys(change.lost):
            yield {"nodes": {"names": [node] * old.path.count(node), "match": "superset"}}
        yield {"budget": {"node_calls": old.node_calls}}
    if _can_pin_whole(change, usual):
        yield {"nodes": change.old}


# The world and the output


def _checks_on_world(change: AspectChange, usual: UsualBehaviour) -> Iterator[_WrittenCheck]:
    [path] = change.aspect.names
    is_list = isinstance(change.old, list)
    if _can_pin_whole(change, usual) or not (is_list or change.old is MISSING):
        yield {"world": {path: change.old}}
    elif is_list and change.old and not usual.varies(change.aspect):
        for item in change.lost:
            yield {"world": {f"{path}.{change.old.index(item)}": item}}
        yield {"world": {f"{path}.-1": change.old[-1]}}  # which fails if a row is added


def _checks_on_field(change: AspectChange, usual: UsualBehaviour) -> Iterator[_WrittenCheck]:
    [key] = change.aspect.names
    place = {"key": key} if key else {}  # an empty key is the whole output
    if isinstance(change.old, str) and usual.varies(change.aspect) and _has_gone(change):
        yield {"length": {"min": 1, **place}}
    elif isinstance(change.old, str):
        if _is_short(change.old):
            literal = re.escape(change.old).replace("\\ ", " ")  # spaces read better unescaped
            yield {"regex": {"pattern": f"^{literal}$", **place}}
        new = change.new if isinstance(change.new, str) else ""
        for name, text in _telling_texts(change.old, new):
            yield {name: {"text": text, **place}}
    else:
        for schema in _schemas_for_change(change, usual):
            yield {"json_schema": {"schema": schema, **place}}


def _schemas_for_change(change: AspectChange, usual: UsualBehaviour) -> Iterator[dict[str, Any]]:
    for item in change.lost:
        yield {"type": "array", "contains": {"const": item}}
    for item in change.gained:
        yield {"not": {"contains": {"const": item}}}
    if _can_pin_whole(change, usual):
        yield {"const": change.old}
    if not isinstance(change.old, list) or usual.varies(change.aspect):
        return
    yield {"minItems": len(change.old), "maxItems": len(change.old)}
    if isinstance(change.new, list):  # the same items may have come in another order
        for index, (before, after) in enumerate(zip(change.old, change.new, strict=False)):
            if before != after:
                yield {"prefixItems": [*[True] * index, {"const": before}]}
                return


# Text


def _checks_on_figures(change: AspectChange, old: Attempt) -> Iterator[_WrittenCheck]:
    """Yield checks on the figures, names or codes that an answer lost or gained."""
    answer = find_answer(old.output) or ""
    yield from ({"contains": text} for text in sorted(change.lost, key=answer.find))
    if not change.lost:  # to forbid one wrong figure would let every other one pass
        yield from ({"not_contains": text} for text in change.gained)


def _checks_on_answer(old: str, new: str) -> Iterator[_WrittenCheck]:
    for name, text in _telling_texts(old, new):
        yield {name: text}
    if _is_short(old):
        yield {"equals": old}


def _telling_texts(old: str, new: str) -> Iterator[tuple[str, str]]:
    """Yield `contains` with each figure or phrase that a text lost, then `not_contains`."""
    new_figures = FIGURE.findall(new)
    for figure in FIGURE.findall(old):
        if figure not in new_figures:
            yield "contains", figure

    old_words, new_words = old.split(), new.split()
    lost_phrases: list[str] = []
    gained_phrases: list[str] = []
    matcher = SequenceMatcher(None, old_words, new_words)
    for tag, old_start, old_stop, new_start, new_stop in matcher.get_opcodes():
        if tag != "equal":
            lost_phrases += _short_phrases(old_words[old_start:old_stop])
            gained_phrases += _short_phrases(new_words[new_start:new_stop])
    for phrase in lost_phrases:
        yield "contains", phrase
    for phrase in gained_phrases:
        yield "not_contains", phrase


def _short_phrases(words: list[str]) -> Iterator[str]:
    for start in range(0, len(words), _PHRASE_WORDS):
        phrase = " ".join(words[start : start + _PHRASE_WORDS]).strip(".,;:!?")
        if phrase:
            yield phrase
