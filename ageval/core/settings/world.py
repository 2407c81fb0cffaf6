"""The shapes of a case's world, as a golden file or `ageval.toml` writes them.

A case holds them as plain data, since its stored copy may have a mask in any place.
"""

from collections.abc import Iterator
from typing import Annotated, Any

from pydantic import BeforeValidator, Field, ValidationError, model_validator

from ageval.core.cases import Case
from ageval.core.settings.base import Table
from ageval.core.settings.problems import problems_in
from ageval.core.values import as_list

_ANSWERS = ("returns", "raises", "runs")
_Count = Annotated[int, Field(ge=1, strict=True)]


class Rule(Table):
    """How a stub answers the calls that fit it."""

    when: dict[str, Any] = Field(default_factory=dict)
    times: _Count | None = None
    returns: Any = None
    raises: Annotated[str, Field(min_length=1)] | None = None
    runs: Annotated[bool, Field(strict=True)] = False

    @model_validator(mode="after")
    def _one_answer(self) -> "Rule":
        given = [name for name in _ANSWERS if name in self.model_fields_set]
        if len(given) > 1:
            raise ValueError(f"it has both {given[0]} and {given[1]}. Make them two rules.")
        if not (given == ["returns"] or self.raises or self.runs):
            raise ValueError("it gives no answer. Add returns, raises, or runs: true.")
        return self


def _listed(rules: Any) -> Any:
    listed = as_list(rules)
    if not listed or not all(isinstance(each, dict | Rule) for each in listed):
        raise ValueError('make it a rule such as {"returns": ...}, or a list of rules.')
    return listed


Stubs = dict[str, Annotated[tuple[Rule, ...], BeforeValidator(_listed)]]


class User(Table):
    """A simulated user, played by a model that has a goal, or by a function."""

    goal: str | None = None
    persona: str | None = None
    python: str | None = None
    max_turns: _Count = 10

    @model_validator(mode="after")
    def _one_player(self) -> "User":
        if self.python and (self.goal or self.persona):
            raise ValueError("a function takes no goal or persona. Keep python, or those.")
        if not (self.python or self.goal):
            raise ValueError('it needs a goal, or python: "file.py:name". Add one.')
        return self


def _as_namespace(given: Any) -> Any:
    """LangGraph's own rules, and an id that YAML read as a number."""
    labels = [str(each) if type(each) is int else each for each in as_list(given)]
    is_sound = all(isinstance(each, str) and each and "." not in each for each in labels)
    if not (labels and is_sound) or labels[0] == "langgraph":
        raise ValueError('make it a list of names with no dot in them, such as ["users", "ann"].')
    return labels


class Item(Table):
    """What an attempt's store starts with."""

    namespace: Annotated[tuple[str, ...], BeforeValidator(_as_namespace)]
    key: Annotated[str, Field(coerce_numbers_to_str=True)]
    value: dict[str, Any]


class CaseWorld(Table):
    """The fields of a case that describe its world, parsed."""

    stubs: Stubs = Field(default_factory=dict)
    user: User | None = None
    store: tuple[Item, ...] = ()

    @classmethod
    def of(cls, case: Case) -> "CaseWorld":
        return cls.model_validate(_fields_of(case))


def _fields_of(case: Case) -> dict[str, Any]:
    given = {name: getattr(case, name) for name in CaseWorld.model_fields if getattr(case, name)}
    return given if case.user is None else given | {"user": case.user}


def world_problems(case: Case) -> Iterator[str]:
    """What is wrong with the shape of a case's world."""
    if fields := _fields_of(case):
        try:
            CaseWorld.model_validate(fields)
        except ValidationError as error:
            yield from problems_in(fields, error)
