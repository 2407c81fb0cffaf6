"""What is allowed in a golden set but weakens it. `ageval validate` shows this."""

import re
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

from ageval.core.cases import Case, Turn
from ageval.core.values import TableCell, as_list, brief, canonical_json, to_plain
from ageval.datasets.golden.ids import call_of

Advice = tuple[list[int], str]  # the positions of the cases concerned, and what to do about them

# As a spreadsheet shows numbers and dates: 1,200.5, 12,5, $30, full-width digits and 31/01/2024.
_FORMATTED = re.compile(
    r"-?\d+([,.\xa0\u202f]\d{3})*(,\d+|[,\xa0\u202f]\d{3}\.\d+)|[$€£¥₩]\d[\d,.]*|[０-９．]+"
    r"|\d\d?[./]\d\d?[./]\d{4}|\d{4}/\d\d?/\d\d?"
)


def advise(cases: list[Case], common_checks: bool, has_fixture: bool = False) -> Iterator[Advice]:
    yield from _same_inputs(cases, has_fixture)
    unchecked = [index for index, case in enumerate(cases) if not case.checked]
    if unchecked and not common_checks:
        yield unchecked, "no check, so any output passes. Add 'expect' or 'checks'."
    yield from _one_value(cases)
    yield from _formatted(cases)
    yield from _hidden_rules(cases)
    yield from _no_arguments(cases)


def _no_arguments(cases: list[Case]) -> Iterator[Advice]:
    parts: list[Case | Turn] = [*cases, *(turn for case in cases for turn in case.turns)]
    checks = [each for part in parts for each in part.checks]
    named = [each["tools"] for each in checks if "tools" in each]
    uses_tools = any(named) or any(case.stubs for case in cases)
    if not (uses_tools or any("forbidden_tools" in each for each in checks)):
        return
    if not (_has_arguments(named) or any("python" in each for each in checks)):
        fix = 'In a `tools` check, write a call as {"name": ..., "args": {...}}.'
        yield [], f"no case checks any argument of a tool, so a wrong amount would pass. {fix}"


def _has_arguments(value: Any) -> bool:
    if isinstance(value, dict):
        return bool(value.get("args")) or _has_arguments(list(value.values()))
    return isinstance(value, list | tuple) and any(map(_has_arguments, value))


def _hidden_rules(cases: list[Case]) -> Iterator[Advice]:
    for index, case in enumerate(cases):
        for name, rules in case.stubs.items():
            if any(not (rule.get("when") or rule.get("times")) for rule in as_list(rules)[:-1]):
                fix = "Give it 'when' or 'times', or put it last."
                yield [index], f"a rule for {name} fits every call, and hides the next. {fix}"


def _formatted(cases: list[Case]) -> Iterator[Advice]:
    cells = {
        index: value
        for index, case in enumerate(cases)
        for _, _, value in _expectations(case)
        if isinstance(value, TableCell) and _FORMATTED.fullmatch(value)
    }
    if cells:
        fix = "For a number or a date, write 1200.5 or 2024-01-31."
        yield list(cells), f"a cell such as {cells[min(cells)]!r} matches only that text. {fix}"


def _same_inputs(cases: list[Case], has_fixture: bool) -> Iterator[Advice]:
    """A fixture may build another world from each `meta`."""
    groups = defaultdict(list)
    for index, case in enumerate(cases):
        groups[canonical_json([call_of(case), has_fixture and to_plain(case.meta)])].append(index)
    for group in (group for group in groups.values() if len(group) > 1):
        values = _expected_values([cases[index] for index in group], by_turn=True)
        clashes = [
            f"{key} is {' or '.join(map(brief, each))}" for key, each in values.items() if each[1:]
        ]
        if clashes:
            said = "; ".join(clashes)
            yield group, f"duplicate input with contradicting expectations: {said}. Keep one."
        else:
            yield group, "duplicate input, which is run and counted each time. Merge the cases."


def _one_value(cases: list[Case]) -> Iterator[Advice]:
    expecting = [case for case in cases if any(_expectations(case))]
    values = _expected_values(expecting, by_turn=False)
    if len(expecting) > 1 and all(len(each) == 1 for each in values.values()):
        said = ", ".join(f"{key} is {brief(each[0])}" for key, each in values.items())
        fix = "A target that always answers so would pass. Add a counter-example."
        yield [], f"the set expects only one value ({said}). {fix}"


def _expected_values(cases: list[Case], by_turn: bool) -> dict[str, list[Any]]:
    """For each key, the different values that the cases expect of it."""
    values: defaultdict[str, dict[str, Any]] = defaultdict(dict)
    for case in cases:
        for turn, key, value in _expectations(case):
            name = f"{brief(key)} in turn {turn}" if turn and by_turn else brief(key)
            values[name][canonical_json(to_plain(value))] = value
    return {key: list(each.values()) for key, each in values.items()}


def _expectations(case: Case) -> Iterator[tuple[int, str, Any]]:
    parts: list[Case | Turn] = [case, *case.turns]
    for turn, part in enumerate(parts):
        for key, value in part.expect.items():
            yield turn, key, value
        for check in part.checks:
            if not isinstance(value := check.get("equals", {}), dict):
                yield turn, "the answer", value
            if (members := check.get("set_equals")) is not None:
                named = members if isinstance(members, dict) else {"values": members}
                values = {
                    canonical_json(to_plain(each)): each for each in as_list(named.get("values"))
                }
                yield turn, named.get("key", "the answer"), [values[k] for k in sorted(values)]
