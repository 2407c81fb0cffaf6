"""`ageval.toml`: a project's settings."""

import re
import sys
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Any, Literal, get_args

from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    NonNegativeFloat,
    ValidationError,
    field_validator,
    model_validator,
)

from ageval.core.cases import Case
from ageval.core.errors import AgevalError, suggest
from ageval.core.records import Price
from ageval.core.values import as_list, digest, to_plain

_DELIVERY = ("api_key", "default_headers", "max_retries", "request_timeout", "timeout")


class SettingsTable(BaseModel):
    """A table of settings, which refuses a key that it does not know."""

    model_config = ConfigDict(frozen=True, extra="forbid", defer_build=True)

    @model_validator(mode="before")
    @classmethod
    def _known_keys(cls, data: Any) -> Any:
        for key in data if isinstance(data, dict) else ():
            if key not in cls.model_fields:
                raise ValueError(f"unknown key {key!r}. {suggest(key, cls.model_fields)}")
        return data


class ModelSettings(SettingsTable):
    """A chat model: `provider:name`, or `file.py:name` for an object of the user's own."""

    model: str
    base_url: str | None = None
    options: dict[str, Any] = Field(default_factory=dict)

    def identity(self) -> list[Any]:
        """All that can change its replies, without the options that only deliver a request."""
        options = {name: value for name, value in self.options.items() if name not in _DELIVERY}
        return [self.model, self.base_url, options]


_SHAPES = {
    "tuple_type": "a list, in [ ]",
    "dict_type": "a table, such as { key = value }",
    "model_type": "a table, such as { key = value }",
    "string_type": "text, in quotes",
    "bool_type": "true or false",
    "bool_parsing": "true or false",
}


def describe_problems(data: Any, error: ValidationError) -> list[str]:
    """One for each place. A value that may take several forms has an error for each of them."""
    found: dict[tuple[str, ...], list[str]] = defaultdict(list)
    for each in error.errors():
        found[_place(data, each["loc"])].append(_fault(each))
    outer = {place[:length] for place in found for length in range(len(place))}
    return [
        ": ".join(filter(None, [".".join(place), ", or ".join(faults)]))
        for place, faults in found.items()
        if place not in outer
    ]


def _place(data: Any, location: tuple[int | str, ...]) -> tuple[str, ...]:
    """Without the names of types, which pydantic puts among the keys."""
    keys = []
    for part in location:
        if _has(data, part):
            keys.append(str(part))
            data = data[part]
    return tuple(keys)


def _has(data: Any, part: int | str) -> bool:
    """A lone item that stands for a list has no number."""
    is_item = isinstance(part, int) and isinstance(data, list | tuple)
    return is_item or (isinstance(data, dict) and part in data)


def _fault(error: Any) -> str:
    if error["type"] == "missing":
        return f"add the key {error['loc'][-1]!r}"
    if shape := _SHAPES.get(error["type"]):
        return f"make it {shape}"
    return str(error["msg"]).replace("Value error, ", "").replace("Input should be", "make it")


class CategorySettings(SettingsTable):
    """A `[probe.categories.NAME]` table: one kind of question, and its checks."""

    about: str = ""
    checks: tuple[dict[str, Any], ...] = ()


class ProbeSettings(SettingsTable):
    """The `[probe]` table: who writes new questions, and how the answers are checked."""

    model: str | None = None  # with the next two, as in `[judge]`
    base_url: str | None = None
    options: dict[str, Any] = Field(default_factory=dict)
    about: str = ""  # what the target is for, told to the model
    input: str | None = None  # the key of the input that takes a question
    checks: tuple[dict[str, Any], ...] = ({"no_leak": True}, {"no_refusal": True})
    categories: dict[str, CategorySettings] = Field(default_factory=dict)

    @model_validator(mode="after")
    def _with_a_model(self) -> "ProbeSettings":
        if not self.model and (self.base_url or self.options):
            raise ValueError("base_url and options go only with model. Remove them, or set model.")
        return self


# The key that names each kind of target, and the keys that go with it.
_KINDS = {
    "graph": {"config", "context"},
    "server": {"graph", "config", "context", "headers"},
    "prompt": {"model", "base_url", "options"},
    "url": {"headers", "body", "answer", "sources", "outputs", "session", "done"}
    | {"setup", "teardown"},
}


class TargetSettings(SettingsTable):
    """A `[targets.NAME]` table: a graph, a deployed graph, a prompt or a service."""

    env: dict[str, str] | str = Field(default_factory=dict)  # variables, or the path of a file

    graph: str | None = None
    server: str | None = None  # the address of a LangGraph server, on which `graph` is a name
    config: dict[str, Any] = Field(default_factory=dict)
    context: dict[str, Any] = Field(default_factory=dict)

    prompt: str | None = None  # a template's file, or `file.py:name`
    model: str | None = None
    base_url: str | None = None
    options: dict[str, Any] = Field(default_factory=dict)

    url: str | None = None
    headers: dict[str, str] = Field(default_factory=dict)
    body: Any = None
    answer: str = "answer"  # this and the next three are dotted paths into the reply
    sources: str = "sources"
    outputs: dict[str, str] = Field(default_factory=dict)
    session: str | None = None
    done: str | Literal[False] | None = None  # the event that ends a stream
    setup: str | None = None
    teardown: str | None = None

    @property
    def is_local_graph(self) -> bool:
        return bool(self.graph and not self.server)

    @model_validator(mode="after")
    def _one_kind(self) -> "TargetSettings":
        # With none, the name may be a graph's in langgraph.json.
        named = [each for each in _KINDS if getattr(self, each)] or ["graph"]
        kind, *others = [each for each in named if each != "graph" or not self.server]
        if others:
            hint = " A deployed graph's address is its `server`." * (named == ["graph", "url"])
            raise ValueError(f"it has both {kind} and {others[0]}. Keep one of them.{hint}")
        for key in sorted(self.model_fields_set - _KINDS[kind] - _KINDS.keys() - {"env"}):
            owner = next(each for each in ("graph", "prompt", "url") if key in _KINDS[each])
            raise ValueError(f"{key} goes only with {owner}. Remove it, or set {owner}.")
        if kind == "server" and not self.graph:
            raise ValueError('a server needs the name of one of its graphs. Add graph = "agent"')
        if kind == "prompt" and not self.model:
            raise ValueError('a prompt needs a model. Add one: model = "openai:gpt-4o-mini"')
        return self


_ANSWERS = ("returns", "raises", "runs")
_Count = Annotated[int, Field(ge=1, strict=True)]


class StubRule(SettingsTable):
    """How a stub answers the calls that fit it."""

    model_config = ConfigDict(title="Rule")

    when: dict[str, Any] = Field(default_factory=dict)
    times: _Count | None = None
    returns: Any = None
    raises: Annotated[str, Field(min_length=1)] | None = None
    runs: Annotated[bool, Field(strict=True)] = False

    @model_validator(mode="after")
    def _one_answer(self) -> "StubRule":
        given = [name for name in _ANSWERS if name in self.model_fields_set]
        if len(given) > 1:
            raise ValueError(f"it has both {given[0]} and {given[1]}. Make them two rules.")
        if not (given == ["returns"] or self.raises or self.runs):
            raise ValueError("it gives no answer. Add returns, raises, or runs: true.")
        return self


def _listed(rules: Any) -> Any:
    listed = as_list(rules)
    if not listed or not all(isinstance(each, dict | StubRule) for each in listed):
        raise ValueError('make it a rule such as {"returns": ...}, or a list of rules.')
    return listed


Stubs = dict[str, Annotated[tuple[StubRule, ...], BeforeValidator(_listed)]]


class UserSettings(SettingsTable):
    """A simulated user, played by a model that has a goal, or by a function."""

    model_config = ConfigDict(title="User")

    goal: str | None = None
    persona: str | None = None
    python: str | None = None
    max_turns: _Count = 10

    @model_validator(mode="after")
    def _one_player(self) -> "UserSettings":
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


class StoreItem(SettingsTable):
    """What an attempt's store starts with."""

    model_config = ConfigDict(title="Item")

    namespace: Annotated[tuple[str, ...], BeforeValidator(_as_namespace)]
    key: Annotated[str, Field(coerce_numbers_to_str=True)]
    value: dict[str, Any]


class CaseWorld(SettingsTable):
    """The fields of a case that describe its world, parsed."""

    stubs: Stubs = Field(default_factory=dict)
    user: UserSettings | None = None
    store: tuple[StoreItem, ...] = ()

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
            yield from describe_problems(fields, error)


SETTINGS_FILE = "ageval.toml"

FindingKind = Literal["broken", "edited", "metric", "cost", "effects", "path", "tools"]
DEFAULT_FAIL_ON: tuple[FindingKind, ...] = ("broken", "edited", "metric", "cost", "effects")
Metric = Literal["exact_match", "set_f1", "schema_pass_rate", "judge_score", "refusal_rate"]
Measure = Literal[Metric, "model_calls", "tool_calls", "tokens", "node_calls", "dollars"]
_Dollars = Annotated[float, Field(ge=0, allow_inf_nan=False)]


class RedactSettings(SettingsTable):
    """The `[redact]` table: what is masked in all that is stored."""

    keys: tuple[str, ...] = ()
    patterns: tuple[str, ...] = ()


class ReplaySettings(SettingsTable):
    """The `[replay]` table: how calls are matched with a recording."""

    mask: tuple[str, ...] = ()  # patterns, such as dates, that requests are matched without
    live_tools: bool | tuple[str, ...] = False
    # They are answered from the recording even under --record, or beside a fixture.
    recorded_tools: tuple[str, ...] = ()


class PriceSettings(SettingsTable):
    """A `[prices.MODEL]` table: dollars for a million tokens."""

    input: _Dollars
    output: _Dollars
    cached_input: _Dollars | None = None


class Settings(SettingsTable):
    """The whole of `ageval.toml`."""

    cases: str | None = None
    input: tuple[str, ...] = ()
    expect: tuple[str, ...] = ()
    encoding: str = "utf-8"
    target: str | None = None
    baseline: str = "ageval.baseline.jsonl"
    checks: tuple[dict[str, Any], ...] = ()
    refusal_markers: tuple[str, ...] = ()
    fail_on: tuple[FindingKind, ...] = DEFAULT_FAIL_ON
    thresholds: dict[Measure, NonNegativeFloat] = Field(default_factory=dict)
    prices: dict[str, PriceSettings] = Field(default_factory=dict)
    concurrency: int = Field(default=1, ge=1)
    timeout: float | None = Field(default=None, ge=0)
    langsmith: bool = False
    read_only_tools: tuple[str, ...] = ()
    stubs: Stubs = Field(default_factory=dict)
    unstubbed: Literal["run", "refuse"] = "run"
    fixture: str | None = None
    redact: RedactSettings = Field(default_factory=RedactSettings)
    replay: ReplaySettings = Field(default_factory=ReplaySettings)
    judge: ModelSettings | None = None
    user: ModelSettings | None = None
    probe: ProbeSettings | None = None
    targets: dict[str, TargetSettings] = Field(default_factory=dict)

    def scoring(self) -> dict[str, str]:
        """A digest of each setting that can change a score while the target stays as it is.

        Those that are not set are left out. Baselines hold the digests: keep them stable.
        """
        settings = {
            "checks": self.checks,
            "judge": self.judge and self.judge.identity(),
            "refusal_markers": sorted({marker.lower() for marker in self.refusal_markers}),
        }
        return {name: digest(to_plain(value)) for name, value in settings.items() if value}

    def custom_prices(self) -> dict[str, Price]:
        return {model: Price(**dict(price)) for model, price in self.prices.items()}

    @field_validator("prices", mode="before")
    @classmethod
    def _quoted_names(cls, prices: Any) -> Any:
        """TOML reads the dot of an unquoted gpt-4.1 as a table within a table."""
        for name, table in prices.items() if isinstance(prices, dict) else ():
            for rest, inner in table.items() if isinstance(table, dict) else ():
                if isinstance(inner, dict):
                    raise ValueError(f'a name with a dot needs quotes: [prices."{name}.{rest}"]')
        return prices

    @field_validator("thresholds")
    @classmethod
    def _shares(cls, thresholds: dict[Measure, float]) -> dict[Measure, float]:
        """A metric cannot move by more than its range, so a percentage would never block."""
        for name, share in thresholds.items():
            if share > 1 and name in get_args(Metric):
                raise ValueError(
                    f"{name} is a share of the metric's range, from 0 to 1. "
                    f"For {share:g}%, write {share / 100:g}."
                )
        return thresholds


@dataclass(frozen=True)
class Project:
    """A folder and its settings. Paths in the settings are relative to `root`."""

    root: Path
    settings: Settings = field(default_factory=Settings)


def find_project(start: Path | None = None) -> Project:
    """The nearest folder, up to the top of the repository, that declares settings or graphs."""
    start = (start or Path.cwd()).resolve()
    for folder in (start, *start.parents):
        if (folder / SETTINGS_FILE).is_file() or (folder / "langgraph.json").is_file():
            return read_project(folder)
        if (folder / ".git").exists():
            break
    return Project(start)


def read_project(root: Path) -> Project:
    path = root / SETTINGS_FILE
    if not path.is_file():
        return Project(root)
    data = read_toml(path)
    try:
        return Project(root, Settings.model_validate(data))
    except ValidationError as error:
        lines = (
            f"{_place_tmp(root, problem)}: {problem}" for problem in describe_problems(data, error)
        )
        raise AgevalError("\n".join(lines)) from None


def _place_tmp(root: Path, problem: str) -> str:
    key = re.match(r"(?:stubs\.|(?=fixture:|unstubbed:))([^.:]+)", problem)
    return locate_setting(root, key[1]) if key else str(root / SETTINGS_FILE)


def locate_setting(root: Path, key: str) -> str:
    """The file of settings, with the line that sets a key or opens its table, if one does."""
    path, setting = (
        root / SETTINGS_FILE,
        rf"""\s*(\[*stubs\.)?["']?{re.escape(key)}["']?\s*[=.\]]""",
    )
    lines = path.read_text("utf-8-sig").splitlines() if path.is_file() else ()
    numbers = (number for number, line in enumerate(lines, 1) if re.match(setting, line))
    return f"{path}, line {number}" if (number := next(numbers, None)) else str(path)


def read_toml(path: Path) -> dict[str, Any]:
    if sys.version_info >= (3, 11):
        import tomllib
    else:
        import tomli as tomllib
    try:
        return tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except UnicodeDecodeError:
        raise AgevalError(f"{path} is not UTF-8. Save it as UTF-8.") from None
    except tomllib.TOMLDecodeError as error:
        raise AgevalError(f"{path} is not valid TOML: {error}. Mend that line.") from None
