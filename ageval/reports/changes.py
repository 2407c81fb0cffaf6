"""How changes are put in every report."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Any

from ageval.analysis.changes import Change, ChangeGroup
from ageval.analysis.changes.parts import shared_length
from ageval.core.values import MISSING, brief, canonical_json
from ageval.reports import wording
from ageval.reports.view import Note

_EXAMPLES = 3
_LONGEST_VALUE = 60
_LONGEST_QUOTE = 160
_FIELDED = ("arguments", "tool_result", "answer", "history")  # their values differ by case


def notes(groups: Iterable[ChangeGroup]) -> list[Note]:
    """A line for each thing that changed, with a few examples where cases have their own values."""
    alike: dict[Any, list[ChangeGroup]] = defaultdict(list)
    for group in groups:
        change = group.change
        values = (
            _paths(change) if change.kind in _FIELDED else canonical_json([change.old, change.new])
        )
        alike[change.kind, change.node, change.tool, values].append(group)
    return [
        Note(
            each[0].change.kind,
            describe([group.change for group in each[: _EXAMPLES + 1]]),
            sorted({case_id for group in each for case_id in group.cases}),
        )
        for each in alike.values()
    ]


def describe(changes: Sequence[Change]) -> str:
    """The first change. The others differ from it only in their values."""
    change = changes[0]
    tool, old, new = change.tool, change.old, change.new
    # `create_agent` calls its node `model`, and "model's model" would say nothing.
    node = "the model" if change.node == "model" else change.node or "the target"
    whose = "the" if change.node == "model" else f"{node}'s"
    if change.kind == "decision":
        return f"{node} {_choice(old, new)}"
    if change.kind == "arguments":
        return _fields(changes, f"{tool}.") if _paths(change) else f"{tool}: {_fields(changes)}"
    if change.kind == "tool_result":
        return f"{tool} returned {_fields(changes)}"
    if change.kind == "answer":
        return f"{node} answered {_fields(changes)}"
    if change.kind == "prompt":
        return f"{whose} prompt {_edit(old, new)}"
    if change.kind == "model":
        return f"{whose} model: {_fields(changes)}"
    if change.kind == "history":
        sides = (("no longer gets", old), ("newly gets", new))
        said = (f"{verb} {', '.join(map(_quoted, lines))}" for verb, lines in sides if lines)
        return f"{node} {' and '.join(said)}"
    if old is None or new is None:
        return f"{node} is {'now' if old is None else 'no longer'} offered {tool}"
    return f"the tool {tool}: {_fields(changes, longest=_LONGEST_QUOTE)}"


def _choice(old: list[str], new: list[str]) -> str:
    before, after = " + ".join(old), " + ".join(new)
    if old and new == [f"{name} (never run)" for name in old]:
        return f"asked for {before}, which never ran"
    if new and old == [f"{name} (never run)" for name in new]:
        return f"ran {after}, which it only asked for before"
    if old and new:
        return f"called {after} instead of {before}"
    return f"no longer called {before}" if old else f"also called {after}"


def _edit(old: str, new: str) -> str:
    if old and new:
        return f"changed {shift_of(old, new, _LONGEST_QUOTE)}"
    return f"{'lost' if old else 'gained'} {_quoted(old or new)}"


def _paths(change: Change) -> tuple[str, ...]:
    has_fields = isinstance(change.old, dict) and isinstance(change.new, dict)
    return tuple(change.old | change.new) if has_fields else ()


def _fields(changes: Sequence[Change], prefix: str = "", longest: int = _LONGEST_VALUE) -> str:
    def examples(pairs: Iterable[tuple[Any, Any]]) -> str:
        shifts = list(dict.fromkeys(shift_of(*pair, longest) for pair in pairs))
        room = _EXAMPLES if len(shifts[0]) <= 24 else 1
        return ", ".join(shifts[:room]) + ", …" * (len(shifts) > room)

    if not (paths := _paths(changes[0])):
        return examples((each.old, each.new) for each in changes)
    return "; ".join(
        f"{prefix}{path} "
        + examples((each.old.get(path, MISSING), each.new.get(path, MISSING)) for each in changes)
        for path in paths
    )


def shift_of(old: Any, new: Any, longest: int) -> str:
    """Long texts are shown from a little before where they part."""
    if isinstance(old, str) and isinstance(new, str) and max(len(old), len(new)) > longest:
        start = shared_length(old, new) - longest // 3
        old, new = ("…" + text[start:] if start > 0 else text for text in (old, new))
    return wording.shift(old, new, lambda value: _value(value, longest))


def _value(value: Any, longest: int) -> str:
    if value is MISSING:
        return "(none)"
    return _quoted(value, longest) if isinstance(value, str) else brief(value, longest)


def _quoted(text: str, longest: int = _LONGEST_QUOTE) -> str:
    return f'"{wording.clip(text, longest)}"'
