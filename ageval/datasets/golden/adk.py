"""Translating the eval sets and test files of Google's Agent Development Kit (ADK) to cases.

A file holds conversations. The `test_config.json` beside it says what of them is checked.
"""

from collections.abc import Iterator
from difflib import get_close_matches
from functools import cached_property
from itertools import groupby
from typing import Any, TypeVar

from pydantic import BaseModel, ConfigDict, ValidationError, model_validator
from pydantic.alias_generators import to_camel, to_snake

from ageval.core.cases import CASE_FIELDS
from ageval.core.errors import AgevalError
from ageval.core.values import as_list, brief, lookup
from ageval.datasets.files import DataFile, ReportDiagnostic, open_text
from ageval.datasets.golden.columns import ColumnMapping, add_check, build_input
from ageval.datasets.golden.json_files import Records, parse_json
from ageval.datasets.golden.unchecked import assertion_dropped, input_incomplete

_CONFIG_FILE = "test_config.json"
_USER_TEXT = "user_content"  # the name by which `--input` maps what the user says

_TRAJECTORY = "tool_trajectory_avg_score"
_RESPONSE_MATCHES = ("response_match_score", "final_response_match_v2")
_RESPONSE_RUBRICS = "rubric_based_final_response_quality_v1"
_DEFAULT_CRITERIA = {_TRAJECTORY: 1.0, "response_match_score": 0.8}
_ONLY_REPORTED = (  # these neither pass nor fail
    "tool_call_count_v1",
    "inference_call_count_v1",
    "token_usage_v1",
    "invocation_duration_v1",
)
# ADK takes a match type by its name, or by its position here.
_MATCH_MODES = {"EXACT": "strict", "IN_ORDER": "in_order", "ANY_ORDER": "superset"}
_ADKS_OWN_CALLS = ("adk_request_confirmation", "adk_request_credential")


class _AdkModel(BaseModel):
    """A part of a file, with its names in snake case or camel case. A null is a missing value."""

    model_config = ConfigDict(
        alias_generator=to_camel,
        populate_by_name=True,
        extra="allow",
        coerce_numbers_to_str=True,
        loc_by_alias=False,
        defer_build=True,  # every command that reads a golden set imports this module
    )

    @model_validator(mode="before")
    @classmethod
    def _check_fields(cls, data: Any) -> Any:
        if not isinstance(data, dict):
            return data
        for name in map(to_snake, data):
            nearest = get_close_matches(name, cls.model_fields, n=1, cutoff=0.9)
            if nearest and nearest != [name]:
                raise ValueError(f"unknown field {name!r}. Did you mean {nearest[0]!r}?")
        return {name: value for name, value in data.items() if value is not None}


_Model = TypeVar("_Model", bound=_AdkModel)


class _FunctionCall(_AdkModel):
    name: str
    args: dict[str, Any] = {}


class _Part(_AdkModel):
    text: str | None = None
    thought: bool = False
    function_call: _FunctionCall | None = None


class _Content(_AdkModel):
    parts: list[_Part] = []

    @property
    def text(self) -> str:
        return "\n".join(part.text for part in self.parts if part.text and not part.thought)


class _Event(_AdkModel):
    content: _Content = _Content()


class _IntermediateData(_AdkModel):
    tool_uses: list[_FunctionCall] = []
    invocation_events: list[_Event] = []

    @property
    def calls(self) -> list[_FunctionCall]:
        parts = [part for event in self.invocation_events for part in event.content.parts]
        calls = self.tool_uses + [part.function_call for part in parts if part.function_call]
        return [call for call in calls if call.name not in _ADKS_OWN_CALLS]


class _RubricContent(_AdkModel):
    text_property: str


class _AdkRubric(_AdkModel):
    rubric_content: _RubricContent
    type: str = "FINAL_RESPONSE_QUALITY"


class _Invocation(_AdkModel):
    user_content: _Content
    final_response: _Content = _Content()
    intermediate_data: _IntermediateData = _IntermediateData()
    rubrics: list[_AdkRubric] = []


class _Scenario(_AdkModel):
    starting_prompt: str
    conversation_plan: str
    user_persona: str | dict[str, Any] = ""


class _SessionInput(_AdkModel):
    user_id: str = ""
    state: dict[str, Any] = {}
    events: list[Any] = []


class _EvalCase(_AdkModel):
    eval_id: str
    conversation: list[_Invocation] = []
    conversation_scenario: _Scenario | None = None
    session_input: _SessionInput = _SessionInput()
    rubrics: list[_AdkRubric] = []
    final_session_state: dict[str, Any] = {}


class _Criterion(_AdkModel):
    threshold: float = 1
    match_type: str = "EXACT"
    ignore_args: bool = False
    rubrics: list[_AdkRubric] = []

    @model_validator(mode="before")
    @classmethod
    def _from_threshold(cls, data: Any) -> Any:
        return data if isinstance(data, dict) else {"threshold": data}

    @property
    def match(self) -> str:
        name = self.match_type.strip().upper().replace("-", "_").replace(" ", "_")
        for position, (spelling, mode) in enumerate(_MATCH_MODES.items()):
            if name in (spelling, str(position)):
                return mode
        known = ", ".join(_MATCH_MODES)
        raise AgevalError(f"{_CONFIG_FILE} has the match_type {name!r}. Write one of {known}.")


class _EvalConfig(_AdkModel):
    criteria: dict[str, _Criterion]


# ADK's first formats


def join_old_turns(source: DataFile, records: Records) -> Records:
    """Yield the records, with those of an old test file as one: they are one conversation."""
    for are_turns, group in groupby(records, lambda item: _is_old_turn(item[1], source.path.name)):
        if are_turns:
            lines, turns = zip(*group, strict=True)
            yield lines[0], {"name": source.path.name.partition(".")[0], "data": list(turns)}
        else:
            yield from group


def _is_old_turn(record: Any, file_name: str) -> bool:
    if not isinstance(record, dict) or "query" not in record:
        return False
    return "expected_tool_use" in record or file_name.endswith(".test.json")


def _is_old_case(record: dict[str, Any]) -> bool:
    has_input = "input" in record or "inputs" in record
    return "name" in record and not has_input and isinstance(lookup(record, "data.0.query"), str)


def _from_old_format(record: dict[str, Any]) -> dict[str, Any]:
    conversation = []
    for turn in record["data"]:
        try:
            calls = [
                {"name": use["tool_name"], "args": use.get("tool_input")}
                for use in turn.get("expected_tool_use") or ()
            ]
            conversation.append(
                {
                    "user_content": {"parts": [{"text": turn["query"]}]},
                    "final_response": {"parts": [{"text": turn.get("reference")}]},
                    "intermediate_data": {"tool_uses": calls},
                }
            )
        except (AttributeError, KeyError, TypeError):
            raise AgevalError(
                "each turn needs a 'query', and each of its 'expected_tool_use' a 'tool_name'."
            ) from None
    session = record.get("initial_session")
    return {"eval_id": record["name"], "conversation": conversation, "session_input": session}


# From a conversation to a case


def is_adk_case(record: dict[str, Any]) -> bool:
    if "eval_id" in record or "evalId" in record:
        return any(name.startswith("conversation") for name in record)
    return _is_old_case(record)


class AdkTranslator:
    """Translates the cases of one file, by the criteria that hold in its folder."""

    def __init__(self, source: DataFile, mapping: ColumnMapping) -> None:
        self._config_path = source.path.with_name(_CONFIG_FILE)
        self._mapping = mapping
        self.fits_flags = not mapping.expect and set(mapping.input.values()) <= {_USER_TEXT}

    def translate(self, record: dict[str, Any], report: ReportDiagnostic) -> dict[str, Any]:
        """Return the fields of a case. Those of ours that the record has keep their meaning."""
        if not self.fits_flags:
            raise AgevalError(f"a case of ADK takes no flag but --input KEY={_USER_TEXT}.")
        case = _validate(_EvalCase, _from_old_format(record) if _is_old_case(record) else record)
        session = case.session_input
        fields: dict[str, Any] = {"id": case.eval_id, "expect": case.final_session_state}
        if session.user_id:
            fields["config"] = {"configurable": {"user_id": session.user_id}}
        if session.events:
            report(input_incomplete("the session's 'events' are not sent. Write them as turns."))

        turns = [self._translate_turn(each, case.rubrics, report) for each in case.conversation]
        if scenario := case.conversation_scenario:
            checks = list(self._judge_rubrics(case.rubrics, report))
            fields |= {"user": _simulated_user(scenario), "checks": checks}
            turns = [{"input": self._build_input(scenario.starting_prompt)}]
        if not turns:
            raise AgevalError("the 'conversation' is empty. Add a turn, or remove the case.")
        if session.state and not isinstance(turns[0]["input"], dict):
            report(input_incomplete("the session's 'state' is not sent. Map the text to a key."))
        elif session.state:
            turns[0]["input"] = session.state | turns[0]["input"]
        fields |= turns[0] if len(turns) == 1 else {"turns": turns}

        self._report_other_criteria(report)
        ours = {name: value for name, value in record.items() if name in CASE_FIELDS}
        for check in as_list(ours.pop("checks", None)):
            add_check(fields, check)
        return fields | ours

    @cached_property
    def _criteria(self) -> dict[str, _Criterion]:
        config: Any = {"criteria": _DEFAULT_CRITERIA}
        try:
            if self._config_path.is_file():
                with open_text(self._config_path, "utf-8") as file:
                    config = parse_json(file.read())
            criteria = _validate(_EvalConfig, config).criteria
        except AgevalError as error:
            raise AgevalError(f"{_CONFIG_FILE}: {error}") from None
        return {name: each for name, each in criteria.items() if each.threshold > 0}

    def _build_input(self, text: str) -> Any:
        if self._mapping.input:
            return build_input(dict.fromkeys(self._mapping.input, text))
        return {"messages": [{"role": "user", "content": text}]}

    def _translate_turn(
        self, invocation: _Invocation, case_rubrics: list[_AdkRubric], report: ReportDiagnostic
    ) -> dict[str, Any]:
        if any(part.text is None for part in invocation.user_content.parts):
            text = "a part of 'user_content' that is no text is not sent. Remove it, or the case."
            report(input_incomplete(text))
        checks: list[dict[str, Any]] = []
        if criterion := self._criteria.get(_TRAJECTORY):
            calls = [
                {"name": call.name} | ({} if criterion.ignore_args else {"args": call.args})
                for call in invocation.intermediate_data.calls
            ]
            if calls or criterion.match == "strict":
                checks.append({"tools": {"calls": calls, "match": criterion.match}})
        reference = invocation.final_response.text
        if reference.strip() and any(name in self._criteria for name in _RESPONSE_MATCHES):
            checks.append({"judge": {"rubric": "reference", "reference": reference}})
        checks += self._judge_rubrics(case_rubrics + invocation.rubrics, report)
        return {"input": self._build_input(invocation.user_content.text), "checks": checks}

    def _judge_rubrics(
        self, rubrics: list[_AdkRubric], report: ReportDiagnostic
    ) -> Iterator[dict[str, Any]]:
        """Yield a check for each rubric on the answer. The judge does not see the calls."""
        criterion = self._criteria.get(_RESPONSE_RUBRICS)
        for rubric in (criterion.rubrics if criterion else []) + rubrics:
            if rubric.type == "FINAL_RESPONSE_QUALITY":
                yield {"judge": {"rubric": rubric.rubric_content.text_property}}
            else:
                report(assertion_dropped(f"a rubric of the type {brief(rubric.type)}"))

    def _report_other_criteria(self, report: ReportDiagnostic) -> None:
        for name in self._criteria:
            if name not in (_TRAJECTORY, *_RESPONSE_MATCHES, _RESPONSE_RUBRICS, *_ONLY_REPORTED):
                report(assertion_dropped(f"the criterion {brief(name)} of {_CONFIG_FILE}"))


def _simulated_user(scenario: _Scenario) -> dict[str, Any]:
    persona = scenario.user_persona
    described = persona.get("description") if isinstance(persona, dict) else persona
    return {"goal": scenario.conversation_plan} | ({"persona": described} if described else {})


def _validate(model: type[_Model], data: Any) -> _Model:
    try:
        return model.model_validate(data)
    except ValidationError as error:
        first = error.errors()[0]
        place = ".".join(map(str, first["loc"]))
        cause = first["msg"].removeprefix("Value error, ").rstrip(".")
        if first["type"] == "model_type":
            cause = "Input should be a mapping"
        ending = "" if cause.endswith("?") else ". Write it as ADK does."
        raise AgevalError(f"{place}: {cause}{ending}".removeprefix(": ")) from None
