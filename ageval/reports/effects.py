"""How changed effects are put in every report, and how to approve them."""

import json

from ageval.analysis.diff import Diff
from ageval.analysis.effects.calls import Effect
from ageval.analysis.effects.differences import ChangedArgument, Lead
from ageval.core.text import without_free_text
from ageval.core.tools import read_only_setting_line
from ageval.core.values import format_call
from ageval.reports import wording
from ageval.reports.changes import shift_of

_SHOWN = 3  # arguments or calls of one tool
_LONGEST_VALUE = 60
_LONGEST_CALL = 100


def note_on_effects(diff: Diff, case_id: str) -> str:
    """Say what a case now does differently, with the evidence if the target is noisy."""
    texts = []
    for effect in diff.gate.effects_by_case.get(case_id, ()):
        lead = effect.lead
        text = describe_effect(lead)
        if effect.decision != "approved" and not diff.gate.comparison.effects.is_steady:
            now = f"{lead.new_attempts - lead.agreeing} of {lead.new_attempts}"
            text += f" (0 of {lead.old_attempts} before, {now} now)"
        texts.append(text)
    return "; ".join(texts)


def describe_effect(lead: Lead) -> str:
    """Return a phrase such as `refund.amount 79 → 7900`."""
    difference = lead.difference
    parts = list(dict.fromkeys(_argument(lead.tool, each) for each in difference.arguments))
    if difference.has_other_count:
        old, new = len(difference.old), len(difference.new)
        calls = wording.some(list(dict.fromkeys(map(_call, difference.unpaired))), _SHOWN)
        if not new:
            parts.insert(0, f"no longer calls {calls}")
        elif not old:
            parts.insert(0, f"now calls {calls}")
        else:
            which = "adds" if new > old else "drops"
            parts.insert(0, f"calls {lead.tool} {_times(new)}, not {_times(old)}: {which} {calls}")
    return wording.some(parts, _SHOWN)


def _times(count: int) -> str:
    return {1: "once", 2: "twice"}.get(count, f"{count:,} times")


def _argument(tool: str, changed: ChangedArgument) -> str:
    name = f"{tool}.{changed.path}" if changed.path else tool
    old, new = changed.values
    if old == new:
        return f"{name} has another value, which is redacted"
    return f"{name} {shift_of(old, new, _LONGEST_VALUE)}"


def _call(effect: Effect) -> str:
    return wording.clip(format_call(effect.call.name, effect.call.args), _LONGEST_CALL)


def advice_on_effects(diff: Diff) -> str:
    """Return the lines that say how to approve the effects that stand in the way of a pass."""
    gate = diff.gate
    blocking = [
        effect
        for effects in gate.effects_by_case.values()
        for effect in effects
        if effect.decision != "approved" and effect.case not in gate.real_flips
    ]
    if not (blocking and "effects" in gate.policy.fail_on):
        return ""
    lines = ["If an effect is meant, run `ageval accept`, or pin it in its case."]
    if check := _pin(blocking[0].lead):
        lines = [f"If an effect is meant, run `ageval accept`, or pin it in its case: {check}"]
    tools = sorted({effect.lead.tool for effect in blocking})
    listing = read_only_setting_line(tools, gate.policy.read_only_tools)
    which = f"{tools[0]} only reads" if len(tools) == 1 else "these tools only read"
    lines.append(f"If {which}, put this at the top of ageval.toml: {listing}")
    return "".join(line + "\n" for line in lines)


def _pin(lead: Lead) -> str:
    """Return a check that holds the new behaviour, if a short one does."""
    difference = lead.difference
    if not difference.new:
        return json.dumps({"forbidden_tools": [lead.tool]}, ensure_ascii=False)
    given = [each.new for each in difference.arguments if not each.new.leaves_out(each.path)]
    if not (effects := given if difference.old else difference.new):
        return ""  # no check tells a second call, or an argument that was dropped, from the old
    call = effects[0].call
    if effects[0].digests or not isinstance(call.args, dict):
        return ""
    changed = {each.path.partition(".")[0] for each in difference.arguments}
    # The other arguments tell which call is meant. An id among them may be new in every attempt.
    firm = {key for key in without_free_text(call.args) if not effects[0].has_id_at(key)}
    arguments = {key: value for key, value in call.args.items() if key in changed | firm}
    wanted = {"name": lead.tool, "args": arguments}
    check = json.dumps({"tools": {"calls": [wanted], "match": "superset"}}, ensure_ascii=False)
    return check if len(check) <= 2 * _LONGEST_CALL else ""
