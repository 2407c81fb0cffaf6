"""Making cases for what the traffic lacks: the same request, about a record in another state.

Users may ask to refund a delivered order, and ask what a refunded order cost, while nobody asks to
refund the refunded one. A *variation* is the first case with the second's id in its inputs.

A *record* is what a look-up returns for an id that the user named. Its *state* is the values of
those fields that several records share, such as a status. Nobody saw what the agent does in a
variation, so it has no checks, and a diff holds it to the effects of the old version.
"""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from ageval.core.cases import Case
from ageval.core.nested import leaves
from ageval.core.values import as_list, canonical_json
from ageval.datasets.harvest.look_ups import LookUps
from ageval.datasets.harvest.selection import MAX_VALUES, VARIED, case_meta

_State = set[tuple[str, Any]]  # the names of fields, each with its value


@dataclass(frozen=True)
class _Record:
    """What a look-up that runs returned for an id, in a case whose user named it."""

    id: str
    fields: dict[str, Any]
    case: Case


def vary_cases(cases: Sequence[Case], look_ups: LookUps) -> list[Case]:
    """Return few cases, so that each tool which takes a record's id is asked for in every state."""
    # Only a look-up that runs can answer for another record.
    usable = [case for case in cases if _can_be_varied(case, look_ups)]
    usable.sort(key=lambda case: len(case.inputs))
    answers = _answers_to_effects(usable)
    known_inputs = {canonical_json(case.inputs) for case in cases}
    variations = []
    for records in _find_records(usable).values():
        states = _states_of(records)
        for requests in _find_requests(usable, records).values():
            covered = {value for _, record_id in requests for value in states[record_id]}
            case, old_id = requests[0]
            for record in records.values():
                if states[record.id] <= covered:
                    continue
                covered |= states[record.id]
                variation = _vary(case, old_id, record, answers)
                if canonical_json(variation.inputs) not in known_inputs:
                    known_inputs.add(canonical_json(variation.inputs))
                    variations.append(variation)
    return variations


def _can_be_varied(case: Case, look_ups: LookUps) -> bool:
    went_well = not {"error", "unfinished"}.intersection(case.tags)
    is_harvested = case.unstubbed == "refuse_effects" and bool(case_meta(case, "thread"))
    has_stubbed_look_up = any(map(look_ups.lists, case.stubs))
    return is_harvested and went_well and not (case.resume or has_stubbed_look_up)


def _named_calls(case: Case, stubs: Any) -> Iterator[tuple[str, str, Any]]:
    """Yield the tool, the id and the result of each rule for an id that the case's user named."""
    said = " ".join(map(str, leaves(case.inputs)))
    for tool, rules in stubs.items() if isinstance(stubs, dict) else ():
        for rule in as_list(rules):
            for value in map(str, leaves(rule.get("when", {}))):
                if any(map(str.isdigit, value)) and _as_word(value).search(said):
                    yield tool, value, rule.get("returns")


def _as_word(text: str) -> re.Pattern[str]:
    # Letters of other scripts do not count, since some join their words without spaces.
    return re.compile(rf"(?<![\w-])(?<!\d[.,]){re.escape(text)}(?![\w-]|[.,]\d)", re.ASCII)


def _find_records(cases: list[Case]) -> dict[str, dict[str, _Record]]:
    """Return the records by their look-up and their id."""
    records: dict[str, dict[str, _Record]] = defaultdict(dict)
    for case in cases:
        for tool, record_id, result in _named_calls(case, case_meta(case, "look_ups")):
            if isinstance(result, dict):
                records[tool].setdefault(record_id, _Record(record_id, result, case))
    return records


def _states_of(records: dict[str, _Record]) -> dict[str, _State]:
    """Return each record's state, by its id."""
    values: dict[str, dict[str, Any]] = defaultdict(dict)  # by field and id
    for record in records.values():
        for name, value in record.fields.items():
            if isinstance(value, str | bool):
                values[name][record.id] = value
    states: dict[str, _State] = {record_id: set() for record_id in records}
    for name, by_id in values.items():
        distinct = len(set(by_id.values()))
        if 1 < distinct < len(by_id) and distinct <= MAX_VALUES:
            for record_id, value in by_id.items():
                states[record_id].add((name, value))
    return states


def _find_requests(
    cases: list[Case], records: dict[str, _Record]
) -> dict[str, list[tuple[Case, str]]]:
    """Return, by tool, the cases that call it for one of the records, each with that one's id."""
    requests = defaultdict(list)
    for case in cases:
        for stubs in (case.stubs, case_meta(case, "look_ups")):
            for tool, record_id, _ in _named_calls(case, stubs):
                if record_id in records:
                    requests[tool].append((case, record_id))
    return requests


def _answers_to_effects(cases: list[Case]) -> dict[str, Any]:
    """Return, for each effect that a case has, a rule that answers any call as one was answered."""
    answers: dict[str, Any] = {}
    for case in cases:
        for tool, rules in case.stubs.items():
            rule = as_list(rules)[-1]
            if "returns" in rule and not rule.get("error"):
                answer = {key: rule[key] for key in rule if key not in ("when", "recorded")}
                answers.setdefault(tool, answer)
    return answers


def _vary(case: Case, old_id: str, record: _Record, answers: dict[str, Any]) -> Case:
    inputs = _with_id(case.inputs, old_id, record.id)
    turns = [{"input": given} for given in inputs]
    fields: dict[str, Any] = turns[0] if len(turns) == 1 else {"turns": turns}
    return Case(
        id=f"{case.id} for {record.id}",
        **fields,
        config=record.case.config,  # that of a user who may see the record
        tags=[VARIED],
        meta={"observed": [f"not observed: {record.id} in place of {old_id}"]},
        stubs=answers,
        unstubbed="refuse_effects",
    )


def _with_id(value: Any, old_id: str, new_id: str) -> Any:
    if isinstance(value, dict):
        return {key: _with_id(item, old_id, new_id) for key, item in value.items()}
    if isinstance(value, list):
        return [_with_id(item, old_id, new_id) for item in value]
    if isinstance(value, str):
        return _as_word(old_id).sub(lambda _: new_id, value)
    return int(new_id) if str(value) == old_id and new_id.isdecimal() else value
