"""Writing the stubs that answer a case's calls as the thread's tools did."""

from collections import defaultdict
from collections.abc import Iterable
from itertools import groupby
from typing import Any

from ageval.analysis.effects.calls import is_within
from ageval.core.nested import parse_if_json
from ageval.core.text import is_free_text, without_free_text
from ageval.core.values import canonical_json
from ageval.core.volatile import has_clock_reading, has_date
from ageval.datasets.harvest.arguments import ThreadArguments
from ageval.datasets.harvest.look_ups import LookUps
from ageval.datasets.harvest.threads import ObservedCall, ThreadTurn, TrafficThread

RuleFields = dict[str, Any]
RulesByTool = dict[str, list[RuleFields]]

_NOT_RECORDED = {"returns": "No result was recorded for this call.", "error": True}


def build_rules(thread: TrafficThread, look_ups: LookUps) -> RulesByTool:
    """Return, for each tool, the rules that answer as it did."""
    arguments = ThreadArguments(thread, look_ups)
    groups: dict[str, dict[str, tuple[RuleFields, list[ObservedCall]]]] = defaultdict(dict)
    running = {call.name for call in thread.made_calls if call.runs}
    for turn in thread.turns:
        for call in turn.made_calls:
            if call.name not in running:
                condition = _condition_for(call, turn, arguments, look_ups)
                key = canonical_json(condition.get("when"))
                groups[call.name].setdefault(key, (condition, []))[1].append(call)
    stubs = {}
    for name, by_arguments in groups.items():
        rules = [rule for group in by_arguments.values() for rule in _rules_for(*group)]
        # The first rule that fits answers, so the most specific come first.
        stubs[name] = sorted(rules, key=lambda rule: len(rule.get("when", ())), reverse=True)
    return stubs


def answer_every_call(stubs: RulesByTool, tools: Iterable[str]) -> None:
    """End the rules of these tools with one that fits any call, unless they have one."""
    for name in tools:
        rules = stubs.setdefault(name, [])
        if not rules or "when" in rules[-1]:
            rules.append(dict(_NOT_RECORDED))


def as_written(stubs: RulesByTool) -> dict[str, Any]:
    """Return stubs as a person would write them, with no list around a single rule."""
    return {name: rules if len(rules) > 1 else rules[0] for name, rules in stubs.items()}


def _condition_for(
    call: ObservedCall, turn: ThreadTurn, arguments: ThreadArguments, look_ups: LookUps
) -> RuleFields:
    """Return a rule's `when`, and its `recorded` if the dates in that may move."""
    when = arguments.stable(call)
    dated = {} if call.status == "handed_off" else arguments.dated(call)  # which really runs
    if call.failed or look_ups.include(call):
        when |= arguments.unexplained(call)
    else:
        # The check judges an effect, so its stub must answer all that the check allows.
        when = {name: value for name, value in when.items() if _has_one_spelling(value)}
        dated = {path: value for path, value in dated.items() if _is_one_date(path, value)}
    recorded = arguments.counted_from(turn, dated)
    if not recorded:  # so a query may be reworded
        dated = without_free_text(dated)
    when |= {path: value for path, value in dated.items() if not is_within(path, when)}
    return {"when": when, **recorded} if when else {}


def _is_one_date(path: str, value: Any) -> bool:
    """Return whether a value has a date, and the check allows it no other form or place."""
    is_item = path.rpartition(".")[2].isdigit()  # of a list, whose order may be free
    is_data = isinstance(parse_if_json(value), dict | list)
    return has_date(str(value)) and not (is_item or is_data or is_free_text(path, value))


def _has_one_spelling(value: Any) -> bool:
    is_data = isinstance(parse_if_json(value), dict | list)
    return not (is_data or has_clock_reading(value))


def _rules_for(condition: RuleFields, calls: list[ObservedCall]) -> list[RuleFields]:
    """Return rules for calls that fit the same `when`: each answer in turn, and then the last."""
    # A reviewed call that is asked for again was turned down, so its answer was not the tool's.
    calls = [call for call in calls[:-1] if call.status != "unsure"] + calls[-1:]
    streaks = [(answer, len(list(streak))) for answer, streak in groupby(calls, _stub_answer)]
    rules: list[RuleFields] = []
    if len(streaks) > 1 and len({canonical_json(call.args) for call in calls}) == len(calls):
        # They may come in another order, and then only their other arguments tell them apart.
        others = [call for call in calls if call.args != condition.get("when", {})]
        rules += [{**condition, "when": call.args, **_stub_answer(call)} for call in others]
    *earlier, (last_answer, _) = streaks
    rules += [{**condition, "times": times, **answer} for answer, times in earlier]
    rules.append({**condition, **last_answer})
    return rules


def _stub_answer(call: ObservedCall) -> RuleFields:
    if call.status == "handed_off":
        return {"runs": True}
    if call.raised:
        return {"raises": call.raised}
    answer = {"returns": call.result}
    if call.artifact is not None:
        answer["artifact"] = call.artifact
    if call.failed:
        answer["error"] = True
    if call.update is not None:
        answer["update"] = call.update
    return answer
