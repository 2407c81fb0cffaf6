"""Stubs that answer as a thread's tools did."""

import json
from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import groupby
from typing import Any

from ageval.core.redaction import MASK
from ageval.core.text import without_free_text
from ageval.core.values import canonical_json
from ageval.datasets.harvest.threads import ToolCall

Rule = dict[str, Any]


def firm_arguments(call: ToolCall) -> dict[str, Any]:
    """Those that another attempt should repeat: no free text, and nothing that was redacted."""
    firm = without_free_text(call.args)
    return {name: value for name, value in firm.items() if MASK not in canonical_json(value)}


def stubs_for(calls: Sequence[ToolCall]) -> dict[str, Rule | list[Rule]]:
    alike: dict[str, dict[str, list[ToolCall]]] = defaultdict(lambda: defaultdict(list))
    for call in calls:
        alike[call.name][canonical_json(firm_arguments(call))].append(call)
    stubs: dict[str, Rule | list[Rule]] = {}
    for name, groups in alike.items():
        rules = [rule for group in groups.values() for rule in _rules(group)]
        rules.sort(key=lambda rule: -len(rule.get("when", ())))  # the first that fits answers
        stubs[name] = rules if rules[1:] else rules[0]
    return stubs


def _rules(calls: list[ToolCall]) -> Iterator[Rule]:
    """For calls with the same firm arguments: their answers in turn, and the last from then on."""
    runs = [(answer, len(list(run))) for answer, run in groupby(calls, _answer)]
    if runs[1:] and len({call.batch for call in calls}) < len(calls):
        # Parallel calls arrive in any order, so only their free text can tell them apart.
        yield from ({"when": call.args, "times": 1, **_answer(call)} for call in calls)
    when = {"when": firm} if (firm := firm_arguments(calls[0])) else {}
    yield from ({**when, "times": times, **answer} for answer, times in runs[:-1])
    yield {**when, **runs[-1][0]}


def _answer(call: ToolCall) -> Rule:
    if call.fate == "handed_off":
        return {"runs": True}
    return {"raises": call.raised} if call.raised else {"returns": call.result}


def unpacked(result: Any) -> Any:
    """The data behind a tool's message, if LangChain would write it as the same text again."""
    if isinstance(result, str) and result.startswith(("{", "[")):
        try:
            data = json.loads(result)
        except ValueError:
            return result
        return data if data and json.dumps(data, ensure_ascii=False) == result else result
    return result
