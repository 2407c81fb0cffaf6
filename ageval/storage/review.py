"""What a reviewer reads of a case in a baseline: its status, its checks and its effects.

These rows are derived from the case's attempts, and a diff never reads them. They leave out what a
model words anew in each attempt, so that they change only with what they are about.
"""

from collections import Counter
from collections.abc import Collection, Iterator
from typing import Any

from ageval.analysis.effects.calls import Effect
from ageval.analysis.effects.differences import CaseEffects, KnownArguments
from ageval.analysis.flips import count_passes
from ageval.analysis.value_diff import abridge
from ageval.core.records import CaseResult, Score
from ageval.core.tools import is_effect
from ageval.core.values import canonical_json
from ageval.storage.evidence import Row
from ageval.storage.staleness import unsettled_tools

_MAX_VALUE_LENGTH = 120


def review_rows(result: CaseResult, read_only_tools: Collection[str]) -> list[Row]:
    """Return a row for a case's status, one for each of its checks, and one for each effect."""
    rows = [_status_row(result), *map(_check_row, result.typical.scores)]
    calls = (call for attempt in result.trials for call in attempt.calls)
    if any(is_effect(call, read_only_tools) for call in calls):
        rows += _effect_rows(result, read_only_tools)
    return rows + [{"unsettled": tool} for tool in sorted(unsettled_tools(result))]


def _status_row(result: CaseResult) -> Row:
    typical = result.typical
    row: Row = {"status": result.status}
    passes, attempts = count_passes(result.trials)
    if 0 < passes < attempts:
        row["passes"] = f"{passes} of {attempts}"
    if result.case.critical:
        row["critical"] = True
    if result.case.quarantine:
        row["quarantine"] = True
    if typical.error:
        row["error"] = abridge(typical.error.message, _MAX_VALUE_LENGTH)
    if typical.paused_at:
        row["paused_at"] = typical.paused_at
    return row


def _check_row(score: Score) -> Row:
    row: Row = {"check": score.check, "turn": score.turn, "key": score.key}
    if score.passed and score.expected is not None:
        row["expected"] = abridge(score.expected, _MAX_VALUE_LENGTH)
    row["passed"] = score.passed
    if not score.passed:
        row["reason"] = abridge(score.reason, _MAX_VALUE_LENGTH)
    return {key: value for key, value in row.items() if value is not None}


def _effect_rows(result: CaseResult, read_only_tools: Collection[str]) -> Iterator[Row]:
    """Yield each effect that any attempt made, since a later diff allows the rare ones too."""
    effects = CaseEffects(result, result, read_only_tools)
    known = KnownArguments()
    known.learn_from(effects)
    rows: dict[str, Row] = {}
    attempts_with: Counter[tuple[str, int]] = Counter()  # an effect, and how often it was made
    for attempt in effects.new:
        made: Counter[str] = Counter()
        for effect in attempt:
            row = {"effect": effect.call.name, "args": _shown_arguments(effect, known)}
            key = canonical_json([effect.call.name, row["args"]])
            rows[key] = row
            made[key] += 1
        attempts_with.update(made.items())
    for (key, times), attempts in sorted(attempts_with.items()):
        row = dict(rows[key])
        if times > 1:
            row["times"] = times
        if attempts < len(effects.new):
            row["attempts"] = f"{attempts} of {len(effects.new)}"
        yield row


def _shown_arguments(effect: Effect, known: KnownArguments) -> Any:
    """Return the arguments that a diff holds a call to: no free text, and no id that is new."""
    shown = {}
    for path, value in sorted(effect.arguments.items()):
        argument = (effect.call.name, path)
        varies = argument in known.fresh_ids or argument in known.free_text
        is_empty_default = value == "" and effect.leaves_out(path)
        if not (varies or is_empty_default or effect.is_free_text(path)):
            shown[path] = abridge(value, _MAX_VALUE_LENGTH)
    return shown[""] if list(shown) == [""] else shown  # a tool's only argument may have no name
