"""Changed effects in words, and the advice on how to approve them."""

import json

from ageval.analysis.diff import Diff
from ageval.analysis.effects.calls import Effect
from ageval.analysis.effects.differences import ChangedArgument, SuspectedChange
from ageval.core.read_only_names import advice_on_read_only
from ageval.core.text import clip, join_shortened, without_free_text
from ageval.core.values import format_call
from ageval.reports import wording
from ageval.reports.builders.changes import MAX_VALUE_LENGTH

_MAX_NAMED = 3  # arguments or calls of one tool
_MAX_CALL_LENGTH = 100
_MAX_CHECK_LENGTH = 200


def note_on_effects(diff: Diff, case_id: str) -> str:
    """Return what a case now does differently, with the evidence if the target is noisy."""
    texts = []
    for effect in diff.gate.effects_by_case.get(case_id, ()):
        change = effect.suspected
        text = describe_effect(change)
        if effect.decision != "approved" and not diff.gate.comparison.effects.is_steady:
            now = f"{change.new_attempts - change.agreeing} of {change.new_attempts}"
            text += f" (0 of {change.old_attempts} before, {now} now)"
        texts.append(text)
    return "; ".join(texts)


def describe_effect(change: SuspectedChange) -> str:
    """Return a phrase such as `refund.amount 79 → 7900`."""
    difference = change.difference
    parts = [_describe_count(change)] if difference.has_other_count else []
    arguments = [_describe_argument(change.tool, argument) for argument in difference.arguments]
    parts.extend(dict.fromkeys(arguments))
    return join_shortened(parts, _MAX_NAMED)


def _describe_count(change: SuspectedChange) -> str:
    """Return which calls to a tool were added or dropped."""
    difference = change.difference
    old, new = len(difference.old), len(difference.new)
    calls = join_shortened(dict.fromkeys(map(_describe_call, difference.unpaired)), _MAX_NAMED)
    if not new:
        return f"no longer calls {calls}"
    if not old:
        return f"now calls {calls}"
    verb = "adds" if new > old else "drops"
    return f"calls {change.tool} {_times(new)}, not {_times(old)}: {verb} {calls}"


def _times(count: int) -> str:
    return {1: "once", 2: "twice"}.get(count, f"{count:,} times")


def _describe_argument(tool: str, argument: ChangedArgument) -> str:
    name = f"{tool}.{argument.path}" if argument.path else tool
    old, new = argument.values
    if old == new:
        return f"{name} has another value, which is redacted"
    return f"{name} {wording.value_change(old, new, MAX_VALUE_LENGTH)}"


def _describe_call(effect: Effect) -> str:
    return clip(format_call(effect.call.name, effect.call.args), _MAX_CALL_LENGTH)


def advice_on_effects(diff: Diff) -> list[str]:
    """Return the lines that say how to approve the effects that stand in the way of a pass."""
    gate = diff.gate
    blocking = []
    for effects in gate.effects_by_case.values():
        for effect in effects:
            if effect.decision != "approved" and effect.case not in gate.real_flips:
                blocking.append(effect)
    if not blocking or "effects" not in gate.policy.fail_on:
        return []

    from ageval.checks.effects import possible_look_ups  # most reports need no check loaded

    approve = "If an effect is meant, run `ageval accept`, or pin it in its case"
    check = _pinning_check(blocking[0].suspected)
    advice = [f"{approve}: {check}" if check else f"{approve}."]
    tools = sorted({effect.suspected.tool for effect in blocking})
    guesses = possible_look_ups(tools, diff.new.cases.values())
    # A project that lists no tool may not know of the setting.
    if guesses or not gate.policy.read_only_tools:
        advice.append(advice_on_read_only(guesses, gate.policy.read_only_tools))
    return advice


def advice_on_outdated_cases(diff: Diff) -> list[str]:
    """Return the lines that say how to update broken cases, if a new effect or interrupt is meant.

    `ageval accept` would only record them as failing, and they would then guard much less.
    """
    waiting: dict[str, list[str]] = {}  # by the interrupt's node
    with_other_effects, with_other_interrupts = [], []
    refused: set[str] = set()
    for case in diff.broken:
        attempt = diff.new.result(case).typical
        failed = {score.check for score in attempt.scores if score.passed is False}
        is_known = case in diff.old.cases
        if is_known and attempt.last_pause and not diff.old.result(case).typical.last_pause:
            waiting.setdefault(attempt.last_pause, []).append(case)
        elif "effects" in failed:
            with_other_effects.append(case)
            refused.update(call.name for call in attempt.calls if call.stub == "refused")
        if failed & {"paused_at", "resume"}:
            with_other_interrupts.append(case)

    advice = [
        f"Nothing answers the interrupt in {node}. If it is meant, add `resume` to "
        f"{join_shortened(cases, _MAX_NAMED)}, and then run `ageval accept`."
        for node, cases in waiting.items()
    ]
    if with_other_interrupts:
        advice.append(
            "If the change of interrupts is meant, edit `resume` and any `paused_at` checks of "
            f"{join_shortened(with_other_interrupts, _MAX_NAMED)}, and then run `ageval accept`."
        )
    if with_other_effects:
        from ageval.checks.effects import possible_look_ups  # most reports need no check loaded

        if guesses := possible_look_ups(sorted(refused), diff.new.cases.values()):
            advice.append(advice_on_read_only(guesses, diff.gate.policy.read_only_tools))
        advice.append(
            "If the change of effects is meant, edit the `effects` checks and any stubs of "
            f"{join_shortened(with_other_effects, _MAX_NAMED)}, and then run `ageval accept`."
        )
    return advice


def _pinning_check(change: SuspectedChange) -> str:
    """Return the JSON of a check that holds the new behaviour, or "" if no short one does."""
    difference = change.difference
    if not difference.new:
        return json.dumps({"forbidden_tools": [change.tool]}, ensure_ascii=False)

    candidates = list(difference.new)
    if difference.old:
        # No check tells a second call, or an argument that was dropped, from the old behaviour.
        arguments = difference.arguments
        candidates = [arg.new for arg in arguments if not arg.new.leaves_out(arg.path)]
    if not candidates:
        return ""
    effect = candidates[0]
    if effect.digests or not isinstance(effect.call.args, dict):
        return ""

    changed = {argument.path.partition(".")[0] for argument in difference.arguments}
    # The other arguments tell which call is meant. An id among them may be new in every attempt.
    stable = {key for key in without_free_text(effect.call.args) if not effect.has_id_at(key)}
    pinned = {key: value for key, value in effect.call.args.items() if key in changed | stable}
    call = {"name": change.tool, "args": pinned}
    check = json.dumps({"tools": {"calls": [call], "match": "superset"}}, ensure_ascii=False)
    return check if len(check) <= _MAX_CHECK_LENGTH else ""
