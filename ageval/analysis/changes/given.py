"""What differs in what two model calls were given: prompt, tools, settings and history."""

import re
from collections.abc import Iterator
from difflib import SequenceMatcher
from functools import lru_cache
from typing import Any

from ageval.analysis.changes.change import Change
from ageval.analysis.changes.conduct import Conduct, Seat, Turn
from ageval.analysis.changes.masks import alike, is_abridged
from ageval.analysis.changes.parts import (
    LONGEST,
    differing_fields,
    differing_text,
    edits,
    excerpts,
    shown,
)
from ageval.core.answers import content_text
from ageval.core.nested import leaves, parse_if_json
from ageval.core.records import ModelInput
from ageval.core.text import normalized_sentences
from ageval.core.tools import named_tools
from ageval.core.values import brief, canonical_json

_NAMES = ("model", "model_name", "model_id")
_ENUM = re.compile(r'"enum":(\[[^\]]*\])')
_ELISIONS = re.compile(r"…(?:\W*…)+")


def paired_turns(old: Conduct, new: Conduct) -> Iterator[tuple[Seat, Turn, Turn]]:
    """The model calls that both made, and of which it is known what they were given."""
    for seat, turn in old.turns.items():
        if (other := new.turns.get(seat)) and turn.call.given and other.call.given:
            yield seat, turn, other


def given_changes(old: Conduct, new: Conduct, prompts: bool) -> Iterator[Change]:
    """Node by node. A call that only changed its place has none."""
    seen: set[Any] = set()
    known = [{(s[0], _setup(side, t)) for s, t in side.turns.items()} for side in (old, new)]
    for seat, one, other in paired_turns(old, new):
        before, after = (seat[0], _setup(old, one)), (seat[0], _setup(new, other))
        if before == after or (before, after) in seen or (before in known[1] and after in known[0]):
            continue
        seen.add((before, after))
        found = [*_prompt_changes(seat[0], old, one, new, other)] if prompts else []
        found += _tool_changes(seat[0], _tools(old, one), _tools(new, other))
        found += _model_changes(seat[0], _settings(old, one), _settings(new, other))
        yield from found


def _given(turn: Turn) -> ModelInput:
    return turn.call.given or ModelInput()


def _setup(conduct: Conduct, turn: Turn) -> tuple[str, ...]:
    """All that a call is given but the conversation, of which the ends may hold instructions."""
    given, asked = _given(turn), _user_texts(conduct, turn)
    return turn.call.name, given.instructions, given.tools, given.settings, *asked[:1], *asked[-1:]


def _user_texts(conduct: Conduct, turn: Turn) -> list[str]:
    history = conduct.attempt.messages_given_to(turn.call)
    return [content_text(each.get("content")) for each in history if each.get("role") == "user"]


def _prompt_changes(
    node: str | None, old: Conduct, one: Turn, new: Conduct, other: Turn
) -> Iterator[Change]:
    before = [old.text(_given(one).instructions) or "", *_user_texts(old, one)]
    after = [new.text(_given(other).instructions) or "", *_user_texts(new, other)]
    if len(before) != len(after) or (before != after and {*before[1:]} == {*after[1:]}):
        del before[1:], after[1:]  # a message came or went, which is a matter of history
    texts = (pair for pair in zip(before, after, strict=True) if pair[0] != pair[1])
    found = [each for a, b in texts for each in edits(old.masked(a), new.masked(b))]
    said = (old.said_before(one.at), new.said_before(other.at)) if found else ([], [])
    if any(is_abridged(each) and not any(alike(each, b) for b in said[1]) for each in said[0]):
        return  # it may quote what was cut out of the record
    quoted = _quoted(said)
    for pair in found:
        for own in edits(*(_without(quoted, text) for text in pair)):
            if not set("".join(own)) <= set("… .,;:-*"):
                yield Change("prompt", node, None, *excerpts(*own))


def _quoted(said: tuple[list[Any], list[Any]]) -> list[str]:
    """What earlier calls put out on one side only. A prompt that quotes it was not edited."""
    before, after = (
        {piece.rstrip(".!?") for leaf in leaves(side) for piece in normalized_sentences(str(leaf))}
        for side in said
    )
    return sorted(filter(None, before ^ after), key=lambda piece: (-len(piece), piece))


def _without(pieces: list[str], text: str) -> str:
    for piece in pieces:
        if piece in text:
            text = re.sub(rf"(?<!\w){re.escape(piece)}(?!\w)[.!?]*", "…", text)
    return _ELISIONS.sub("…", text)


def _tools(conduct: Conduct, turn: Turn) -> tuple[str, ...]:
    return tuple(conduct.text(each) or "" for each in conduct.text(_given(turn).tools) or ())


def offered_choices(conduct: Conduct) -> set[Any]:
    """The texts that the tools' schemas list as all that an argument may be."""
    offers = {_tools(conduct, turn) for turn in conduct.turns.values()}
    return {choice for tools in offers for choice in choices_in(tools)}


@lru_cache(maxsize=64)
def choices_in(tools: tuple[str, ...]) -> list[str]:
    """Return the texts that these definitions of tools enumerate."""
    lists = (parse_if_json(each) for tool in tools for each in _ENUM.findall(tool))
    return [c for each in lists if isinstance(each, list) for c in each if isinstance(c, str)]


@lru_cache(maxsize=64)
def _tool_changes(node: str | None, old: tuple[str, ...], new: tuple[str, ...]) -> list[Change]:
    before, after = (
        dict(named for tool in side for named in named_tools(parse_if_json(tool)))
        for side in (old, new)
    )
    changes = []
    for name in sorted(before | after):
        if name not in before or name not in after:
            sides = (name if name in side else None for side in (before, after))
            changes.append(Change("tool_definition", node, name, *sides))
        elif fields := list(differing_fields(before[name], after[name])):
            cut = [
                (path.replace("properties.", ""), *differing_text(a, b)) for path, a, b in fields
            ]
            changes.append(Change("tool_definition", node, name, *shown(cut)))
    return changes


def _settings(conduct: Conduct, turn: Turn) -> dict[str, Any]:
    settings = conduct.text(_given(turn).settings) or {}
    others = {name: parse_if_json(value) for name, value in settings.items() if name not in _NAMES}
    return {"model": turn.call.name, **conduct.masked(others)}


def _model_changes(node: str | None, old: dict[str, Any], new: dict[str, Any]) -> Iterator[Change]:
    if (before := old.pop("model")) != (after := new.pop("model")):
        yield Change("model", node, None, before, after)
    if fields := [(path, *differing_text(a, b)) for path, a, b in differing_fields(old, new)]:
        yield Change("model", node, None, *shown(fields))


def history_change(node: str | None, old: list[Any], new: list[Any]) -> Change | None:
    """The messages that came or went. One that is only worded otherwise did neither."""
    if [each.get("role") for each in old] == [each.get("role") for each in new]:
        return None
    # From the end, as it is the oldest messages that are trimmed.
    before, after = ([_shape(message) for message in reversed(side)] for side in (old, new))
    lost, gained = [], []
    for tag, i, j, k, m in reversed(SequenceMatcher(None, before, after, False).get_opcodes()):
        if tag != "equal":
            lost += old[len(old) - j : len(old) - i]
            gained += new[len(new) - m : len(new) - k]
    return Change("history", node, None, _lines(lost), _lines(gained))


def _shape(message: dict[str, Any]) -> str:
    role = message.get("role")
    asked = [call["name"] for call in message.get("tool_calls", ())]
    return canonical_json([role, message.get("content") if role == "user" else asked])


def _lines(messages: list[Any]) -> list[str]:
    first = messages[:5]
    lines = [brief(f"{m.get('role')}: {_gist(m)}", LONGEST // len(first)) for m in first]
    return lines + [f"and {len(messages) - 5:,} more"] * (len(messages) > 5)


def _gist(message: dict[str, Any]) -> str:
    asked = ", ".join(call["name"] for call in message.get("tool_calls", ()))
    return f"calls {asked}" if asked else " ".join(content_text(message.get("content")).split())
