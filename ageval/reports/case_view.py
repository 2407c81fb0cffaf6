"""One case step by step: in one run, or in two with their steps aligned."""

import json
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from difflib import SequenceMatcher
from itertools import zip_longest
from typing import Any, Literal, NamedTuple

from ageval.analysis.causes import Cause
from ageval.analysis.worlds import world_changes
from ageval.analysis.writes import Write, write_digest
from ageval.core.answers import find_answer, role_and_content
from ageval.core.cases import Case
from ageval.core.records import STORE_KEY, Attempt, Call, CaseResult, Score, Step
from ageval.core.values import format_call, plural, to_plain

_OUTCOMES = {True: "pass", False: "fail", None: "unscored"}
_HOW = {None: "", "function": "", "hosted": " by the provider", "nested": " inside a tool"}
_STUBS = {None: "", "answered": " (stub)", "refused": " (refused)"}


class Fact(NamedTuple):
    """Something that a step wrote or called."""

    label: str
    text: str
    differs: bool = False


class Cell(NamedTuple):
    """One step, as one side took it."""

    node: str
    depth: int
    remark: str
    facts: list[Fact]


class Beat(NamedTuple):
    """A step in each run, or None where that run has no step to match."""

    cells: list[Cell | None]
    mark: Literal["", "fork", "first"]  # `first`: the first differing write


class Ending(NamedTuple):
    """How one side's attempt ended."""

    status: str
    trials: str
    facts: list[Fact]  # calls outside any node, replies, the error and the output
    checks: list[tuple[str, str, str]]  # the outcome, the check and its reason


@dataclass(frozen=True)
class Story:
    """One case as it is shown: what it was given, its steps, and each side's ending."""

    given: list[Fact]
    beats: list[Beat]
    endings: list[Ending | None]


def story_of(results: Sequence[CaseResult | None], cause: Cause | None = None) -> Story:
    """`results` has None for a run that lacks the case."""
    cases = [result.case for result in results if result]
    attempts = [result.typical if result else Attempt("", "unscored") for result in results]
    given = _given(cases[-1])
    earlier = [fact for fact in _given(cases[0]) if fact not in given]
    given += [Fact(f"{fact.label} before", fact.text, True) for fact in earlier]
    beats = list(_beats(attempts, _blamed_write(cause), compare=len(cases) > 1))
    changed = {path.partition(".")[0] for path, *_ in world_changes(attempts[:1], attempts[1:])}
    return Story(given, beats, [_ending(result, changed) if result else None for result in results])


def show(value: Any) -> str:
    """A value in full. Text is bare unless that would hide something."""
    if isinstance(value, dict) and value.keys() == {"…kept", "added"}:
        return f"… + {show(value['added'])}"
    if isinstance(value, list) and value and all(map(_is_message, value)):
        return "\n".join(map(show, value))
    if _is_message(value):
        calls = [f"calls {format_call(**call)}" for call in value.get("tool_calls", ())]
        said = [show(value["content"])] if value["content"] or not calls else []
        return f"{value['role']}: {', '.join(said + calls)}"
    if isinstance(value, str) and value and value == value.strip():
        return value
    return json.dumps(value, ensure_ascii=False)


def _is_message(value: Any) -> bool:
    if not isinstance(value, dict) or not {"role", "content"} <= value.keys():
        return False
    calls = value.get("tool_calls", [])
    return (
        value.keys() <= {"role", "content", "name", "tool_calls"}
        and isinstance(calls, list)
        and all(isinstance(call, dict) and call.keys() == {"name", "args"} for call in calls)
    )


def _given(case: Case) -> list[Fact]:
    turns = [(f"turn {number}", turn) for number, turn in enumerate(case.turns, 1)]
    fields = {key: value for key, value in case.to_dict().items() if key not in ("id", "turns")}
    if "tags" in fields:
        fields["tags"] = ", ".join(case.tags)
    asked = [(label, {k: v for k, v in to_plain(turn).items() if v}) for label, turn in turns]
    return [fact for label, value in [*asked, *fields.items()] for fact in _unfolded(label, value)]


def _unfolded(label: str, value: Any) -> Iterator[Fact]:
    """An input's fields apart, so that text reads as it was written and not as JSON."""
    is_input = re.fullmatch(r"input|turn \d+( input)?", label)
    if is_input and isinstance(value, dict) and value:
        for key, item in value.items():
            yield from _unfolded(f"{label} {key}" if key == "input" else f"{label}.{key}", item)
    else:
        yield Fact(label, show(value))


def _blamed_write(cause: Cause | None) -> Write | None:
    if cause and cause.kind == "write" and cause.node:
        return Write(cause.node, cause.keys)
    return cause.write if cause else None


def _beats(attempts: list[Attempt], blamed: Write | None, compare: bool) -> Iterator[Beat]:
    for steps in _aligned([attempt.steps for attempt in attempts]):
        differing: set[str] | None = None  # None: there is no step to compare with
        mark: Literal["", "fork", "first"] = ""
        if compare and steps[0] and steps[1] and steps[0].node == steps[1].node:
            differing = _differing_keys(steps[0], attempts[0], steps[1], attempts[1])
            if blamed and blamed.node == steps[0].node and differing >= set(blamed.keys):
                mark, blamed = "first", None
        elif compare:
            mark = "fork"
        yield Beat([_cell(step, differing) if step else None for step in steps], mark)


def _aligned(sides: list[tuple[Step, ...]]) -> Iterator[tuple[Step | None, ...]]:
    if len(sides) == 1:
        yield from zip(sides[0])
        return
    old, new = sides
    # What the paths share before they fork always lines up, even where a loop repeats it later.
    pairs = enumerate(zip(old, new, strict=False))
    shared = next((i for i, (a, b) in pairs if a.node != b.node), min(len(old), len(new)))
    yield from zip(old[:shared], new[:shared], strict=True)
    old, new = old[shared:], new[shared:]
    matcher = SequenceMatcher(None, [s.node for s in old], [s.node for s in new], autojunk=False)
    for _, old_from, old_to, new_from, new_to in matcher.get_opcodes():
        yield from zip_longest(old[old_from:old_to], new[new_from:new_to])


def _differing_keys(before: Step, old: Attempt, after: Step, new: Attempt) -> set[str]:
    if (before.writes, before.digests) == (after.writes, after.digests):
        return set()
    digests = [
        step.digests | {key: write_digest(v, attempt.started) for key, v in step.writes.items()}
        for step, attempt in ((before, old), (after, new))
    ]
    unseen = set() if min(old.sight, 1) == min(new.sight, 1) else {STORE_KEY}
    return {key for key, _ in digests[0].items() ^ digests[1].items()} - unseen


def _cell(step: Step, differing: set[str] | None) -> Cell:
    values = {
        key: "(not kept in a baseline)" if differing is None or key in differing else "(the same)"
        for key in step.digests
    }
    values |= {key: show(value) for key, value in step.writes.items()}
    facts = [Fact(key, text, key in (differing or ())) for key, text in values.items()]
    remarks = [
        f"agent {step.agent}" if step.agent else "",
        "in parallel" if step.order == "beside" else "",
        "resumed" if step.order == "resumed" else "",
        f"entered {step.entries} times" if step.entries > 1 else "",
        "" if step.ended == "returned" else step.ended,
    ]
    remark = ", ".join(filter(None, remarks))
    return Cell(step.node, step.depth, remark, [*map(_call, step.calls), *facts])


def _call(call: Call) -> Fact:
    if call.kind == "model":
        text = call.name + ("" if call.tokens is None else f", {plural(call.tokens, 'token')}")
    else:
        text = format_call(call.name, call.args)
        text += "" if call.result is None else f" → {show(call.result)}"
    how = _HOW["nested" if call.nested else call.ran_as] + _STUBS[call.stub]
    return Fact(f"{call.kind} call{how}", text + (f" raised {call.error}" if call.error else ""))


def _conversation(case: Case, attempt: Attempt) -> Iterator[Fact]:
    """A simulated user's lines stand between the replies."""
    inputs = [*to_plain(case.inputs), *attempt.said] if case.user else []
    for number, (given, reply) in enumerate(zip_longest(inputs, attempt.replies), 1):
        if given is not None:
            yield Fact(f"user {number}", show(_words_of(given)))
        if reply and reply.output is not None:
            yield Fact(f"reply {number}", show(find_answer(reply.output) or reply.output))
    if attempt.out_of_turns:
        yield Fact("ended", "cut off at max_turns")


def _words_of(given: Any) -> Any:
    while isinstance(given, dict | list) and len(given) == 1:
        (given,) = given.values() if isinstance(given, dict) else given
    role, content = role_and_content(given)
    return content if role in ("user", "human") else given


def _world(attempt: Attempt, changed: set[str]) -> list[Fact]:
    world = attempt.world
    if isinstance(world, dict) and world:
        return [Fact(f"world.{key}", show(world[key]), key in changed) for key in world]
    return [] if world is None else [Fact("world", show(world), bool(changed))]


def _ending(result: CaseResult, changed: set[str]) -> Ending:
    """`changed` holds the keys under which its world differs from the other side's."""
    attempt = result.typical
    facts = [*map(_call, attempt.outside), *_conversation(result.case, attempt)]
    if attempt.paused_at:
        facts.append(Fact("paused at", attempt.paused_at))
    if attempt.error:
        facts.append(Fact("error", attempt.reasons[0]))
        if attempt.error.traceback:
            facts.append(Fact("traceback", "\n".join(("", *attempt.error.traceback))))
    if isinstance(attempt.output, dict) and attempt.output:
        facts += [Fact(f"output.{key}", show(value)) for key, value in attempt.output.items()]
    elif attempt.output is not None:
        facts.append(Fact("output", show(attempt.output)))
    facts += _world(attempt, changed)
    statuses = [each.status for each in result.attempts]
    trials = f"{statuses.count('pass')} of {len(statuses)} passed" if len(statuses) > 1 else ""
    return Ending(result.status, trials, facts, list(map(_check, attempt.scores)))


def _check(score: Score) -> tuple[str, str, str]:
    by_key = score.check == "expect" and score.key
    name, key = (score.key, None) if by_key else (score.check, score.key)
    reason = score.reason.removeprefix(f"{name}: ")
    if not reason and score.scale and score.value is not None:
        reason = f"scored {score.value:g} of {score.scale[1]:g}"
    elif not reason and score.actual not in (None, []):
        is_route = score.check in ("tools", "nodes") and isinstance(score.actual, list)
        shown = " → ".join(map(str, score.actual)) if is_route else show(score.actual)
        reason = ": ".join(filter(None, (key, shown)))
    return (
        _OUTCOMES[score.passed],
        f"{name}, turn {score.turn}" if score.turn else str(name),
        reason,
    )
