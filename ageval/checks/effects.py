"""The check of what an agent did: these effects and no others, whatever it looked up on the way.

Arguments are compared as a diff compares them, so free text may be reworded, and a date may move
with the day of the run.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Annotated, Any, Literal

from pydantic import AwareDatetime, PlainValidator

from ageval.analysis.effects.calls import Effect, is_within
from ageval.checks.registry import (
    ONE_OR_MORE,
    Check,
    check,
    list_values,
    make_score,
    written_checks,
)
from ageval.checks.subject import Subject
from ageval.checks.trajectory import maximum_matching, requested_calls
from ageval.core.cases import Case
from ageval.core.nested import leaves
from ageval.core.read_only_names import advice_on_read_only, sounds_read_only
from ageval.core.records import Attempt, Call, Score
from ageval.core.tools import is_effect, is_listed
from ageval.core.values import MISSING, brief, brief_pair, format_call, nfc, to_plain

ANY = "<any>"  # in place of an argument that may have any value, or none


@dataclass(frozen=True)
class _ExpectedEffect:
    """One item of the check's list."""

    name: str
    args: dict[str, Any] | None = None  # None allows any
    optional: bool = False


def _parse_expected_effect(value: Any) -> _ExpectedEffect:
    item = {"name": value} if isinstance(value, str) else value
    is_valid = (
        isinstance(item, dict)
        and item.keys() <= {"name", "args", "optional"}
        and isinstance(item.get("name"), str)
        and isinstance(item.get("args", {}), dict)
        and isinstance(item.get("optional", False), bool)
    )
    if not is_valid:
        fix = 'Write a name, or {"name": ..., "args": {...}}, perhaps with "optional": true.'
        raise ValueError(f"{brief(to_plain(value))} is no tool call. {fix}")
    return _ExpectedEffect(**to_plain(item) | {"name": nfc(item["name"])})


@check(is_first_argument=lambda mapping: "name" in mapping, result_if_found=True)
def effects(
    subject: Subject,
    calls: Annotated[list[Annotated[Any, PlainValidator(_parse_expected_effect)]], ONE_OR_MORE],
    match: Literal["unordered", "superset"] = "unordered",
    recorded: AwareDatetime | None = None,
) -> Score:
    """Pass if the effects are those of the list, in any order. Look-ups are free."""
    attempt = subject.traced_attempt
    matcher = _EffectMatcher(subject.case, attempt, calls, recorded, subject.read_only_tools)
    missing, unexpected = matcher.compare(attempt.calls)
    failure = matcher.describe(missing, unexpected if match == "unordered" else [])
    made = [call for call in attempt.calls if is_effect(call, subject.read_only_tools)]
    expected = [format_call(wanted.name, wanted.args) for wanted in calls]
    return make_score(failure, expected=expected, actual=[matcher.show(call) for call in made])


def score_refused_effect(
    parsed: Check, case: Case, attempt: Attempt, read_only_tools: Sequence[str]
) -> Score | None:
    """Return a failure if the first call that was refused is an effect which the list lacks.

    Any later call may be owed to the refusal, and so says nothing.
    """
    refused = [index for index, call in enumerate(attempt.calls) if call.stub == "refused"]
    arguments = parsed.arguments
    if not refused or arguments.get("match") == "superset":
        return None
    so_far = attempt.calls[: refused[0] + 1]
    matcher = _EffectMatcher(
        case, attempt, arguments["calls"], arguments.get("recorded"), read_only_tools
    )
    missing, unexpected = matcher.compare(so_far)
    names = {nfc(call.name) for call in unexpected}
    failure = matcher.describe([wanted for wanted in missing if wanted.name in names], unexpected)
    if not failure:
        return None
    return Score(parsed.name, False, f"{parsed.name}: {failure}", actual=sorted(names))


def possible_look_ups(names: Iterable[str], cases: Iterable[Case]) -> list[str]:
    """Return those of the tools that sound read-only, and that no check expects as an effect."""
    guesses = list(filter(sounds_read_only, names))
    if not guesses:
        return []
    written = [each.get("effects") for case in cases for each in written_checks(case)]
    expected = {nfc(str(leaf)) for leaf in leaves(to_plain(written))}
    return [name for name in guesses if nfc(name) not in expected]


class _EffectMatcher:
    """Pairs the calls of one attempt with the items of one check."""

    def __init__(
        self,
        case: Case,
        attempt: Attempt,
        expected: list[_ExpectedEffect],
        recorded: AwareDatetime | None,
        read_only_tools: Sequence[str],
    ) -> None:
        self._case = case
        self._attempt = attempt
        self._recorded = recorded.timestamp() if recorded else 0.0
        self._read_only_tools = read_only_tools
        known_look_ups = {nfc(call.name) for call in attempt.calls if call.read_only}
        # A tool may have been found to only read after the list was written.
        self._expected = [
            wanted
            for wanted in sorted(expected, key=lambda wanted: wanted.optional)
            if wanted.name not in known_look_ups and not is_listed(wanted.name, read_only_tools)
        ]
        self._asked_arguments: dict[str, set[str]] = {}
        for request, _ in requested_calls(attempt):
            if isinstance(request.args, dict):
                self._asked_arguments.setdefault(request.name, set()).update(request.args)

    def compare(self, calls: Sequence[Call]) -> tuple[list[_ExpectedEffect], list[Call]]:
        """Return the items that no call satisfies, and the effects that satisfy no item."""
        made = [call for call in calls if is_effect(call, self._read_only_tools)]
        candidates = []
        for wanted in self._expected:
            candidates.append(
                [index for index, call in enumerate(made) if self._fits(wanted, call)]
            )
        pairs = maximum_matching(candidates)
        satisfied = set(pairs.values())
        missing = [
            wanted
            for index, wanted in enumerate(self._expected)
            if index not in satisfied and not wanted.optional
        ]
        return missing, [call for index, call in enumerate(made) if index not in pairs]

    def describe(self, missing: list[_ExpectedEffect], unexpected: list[Call]) -> str | None:
        """Return what is wrong. A call that only has wrong arguments is told by those."""
        failures, extra, lost = [], list(unexpected), []
        for wanted in missing:
            similar = [call for call in extra if nfc(call.name) == wanted.name]
            differences = [self._differences(wanted, call) for call in similar]
            if differences:
                nearest = min(differences, key=len)
                extra.remove(similar[differences.index(nearest)])
                failures += nearest
            else:
                lost.append(self.show(Call("tool", wanted.name, wanted.args)))
        if lost:
            failures.append(f"missing {list_values(lost)}")
        if extra:
            failures.append(f"unexpected {list_values(map(self.show, extra))}")
        unexpected_names = (call.name for call in extra)
        if guesses := possible_look_ups(unexpected_names, [self._case]):
            failures[-1] += f". {advice_on_read_only(guesses, self._read_only_tools)}"
        return "; ".join(failures) or None

    def show(self, call: Call) -> str:
        """Return a call without defaults, and without free text, which differs in each attempt."""
        effect = Effect(call, None, self._attempt.started)
        shown = {
            path: value
            for path, value in effect.arguments.items()
            if not (effect.is_free_text(path) or effect.leaves_out(path))
        }
        return format_call(call.name, shown)

    def _fits(self, wanted: _ExpectedEffect, call: Call) -> bool:
        return wanted.name == nfc(call.name) and not self._differences(wanted, call)

    def _differences(self, wanted: _ExpectedEffect, call: Call) -> list[str]:
        """Return a line for each argument in which a call differs from an item."""
        if wanted.args is None:
            return []
        old = Effect(Call("tool", wanted.name, wanted.args), None, self._recorded)
        new = Effect(call, None, self._attempt.started, self._attempt.utc_offset)
        free = [path for path, value in old.arguments.items() if value == ANY]
        for unchosen in self._unchosen(call):
            if not any(is_within(path, [unchosen]) for path in old.arguments):
                free.append(unchosen)
        lines = []
        for path in new.differs_from(old):
            if not is_within(path, free):
                values = brief_pair(
                    old.arguments.get(path, MISSING), new.arguments.get(path, MISSING)
                )
                lines.append(f"{call.name}.{path}: expected {values[0]}, got {values[1]}")
        return lines

    def _unchosen(self, call: Call) -> set[str]:
        """Return the arguments that restate a default, or that code added to a model's request."""
        names = set(call.at_default)
        if isinstance(call.args, dict) and call.name in self._asked_arguments:
            names |= call.args.keys() - self._asked_arguments[call.name]
        return names
