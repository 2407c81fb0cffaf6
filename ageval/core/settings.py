"""`ageval.toml`: a project's settings, and finding the project that a folder belongs to.

Each table of the file is a pydantic model, and `Settings` is the whole. The models of a case's
world (stubs, a simulated user and a store) are here too, since both this file and golden files can
hold them. docs/reference describes every setting for users.
"""

import re
import sys
from collections import defaultdict
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Any, Literal, get_args

from pydantic import (
    AwareDatetime,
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
from ageval.core.errors import AgevalError, error_code, suggest
from ageval.core.records import Price
from ageval.core.values import as_list, digest, to_plain

SETTINGS_FILE = "ageval.toml"
TOOL_PLACEHOLDER = "{tool}"  # in a wording of `[stress]`

# The kinds of finding that `fail_on` can make a diff block on.
FindingKind = Literal["broken", "edited", "metric", "cost", "effects", "path", "tools"]
DEFAULT_FAIL_ON: tuple[FindingKind, ...] = ("broken", "edited", "metric", "cost", "effects")
Metric = Literal["exact_match", "set_f1", "schema_pass_rate", "judge_score", "refusal_rate"]
# What `[thresholds]` can be set for: a metric or a cost.
Measure = Literal[
    Metric, "model_calls", "tool_calls", "tokens", "node_calls", "dollars", "cacheable"
]

_Dollars = Annotated[float, Field(ge=0, allow_inf_nan=False)]
_Count = Annotated[int, Field(ge=1, strict=True)]

# The options of a model that affect how a request is delivered, and not what the model replies.
_DELIVERY_OPTIONS = ("api_key", "default_headers", "max_retries", "request_timeout", "timeout")

# For each kind of target, the key that declares it and the other keys that go with it.
_TARGET_KEYS = {
    "graph": {"config", "context"},
    "server": {"graph", "config", "context", "headers"},
    "prompt": {"model", "base_url", "options"},
    "url": {"headers", "body", "answer", "sources", "outputs", "session", "done"}
    | {"setup", "teardown"},
}

# What to write in TOML, for each of pydantic's errors about a value's type.
_EXPECTED_FORMS = {
    "tuple_type": "a list, in [ ]",
    "dict_type": "a table, such as { key = value }",
    "model_type": "a table, such as { key = value }",
    "string_type": "text, in quotes",
    "bool_type": "true or false",
    "bool_parsing": "true or false",
}


class SettingsTable(BaseModel):
    """The base of every table of settings. It refuses a key that it does not know."""

    model_config = ConfigDict(frozen=True, extra="forbid", defer_build=True)

    @model_validator(mode="before")
    @classmethod
    def _check_keys(cls, data: Any) -> Any:
        if isinstance(data, dict):
            for key in data:
                if key not in cls.model_fields:
                    raise ValueError(f"unknown key {key!r}. {suggest(key, cls.model_fields)}")
        return data


# A case's world. The titles and docstrings of these models also go into docs/case.schema.json.


class StubRule(SettingsTable):
    """How a stub answers the calls that fit it."""

    model_config = ConfigDict(title="Rule")

    when: dict[str, Any] = Field(default_factory=dict)  # the arguments that a call must have
    times: _Count | None = None  # how many calls it answers; None for any number
    returns: Any = None
    # Beside `returns` or `runs`, the call takes place, and this is raised in place of its reply.
    raises: Annotated[str, Field(min_length=1)] | None = None
    runs: Annotated[bool, Field(strict=True)] = False  # the real tool runs
    artifact: Any = None  # of the tool message that `returns` makes
    error: Annotated[bool, Field(strict=True)] = False  # that message has the error status
    update: dict[str, Any] | None = None  # what the tool writes to the state beside that message
    # Added to the result. By itself, it leaves the answer to the next rule or the real tool.
    append: Annotated[str, Field(min_length=1)] | None = None
    recorded: AwareDatetime | None = None  # when it was right, if its dates move with the calendar

    @property
    def has_result(self) -> bool:
        """Whether it has `returns`, which may be null."""
        return "returns" in self.model_fields_set

    @property
    def only_runs(self) -> bool:
        """Whether it lets the real tool run, and leaves the result as it is."""
        return self.runs and not (self.raises or self.append)

    @property
    def only_appends(self) -> bool:
        return bool(self.append) and not (self.has_result or self.runs)

    @model_validator(mode="after")
    def _check_keys_agree(self) -> "StubRule":
        if self.has_result and self.runs:
            raise ValueError("it has both returns and runs. Make them two rules.")
        if self.recorded and self.runs:
            raise ValueError("it has both recorded and runs, which has no dates to move. Keep one.")
        for name in ("artifact", "error", "update", "append"):
            if getattr(self, name) in (None, False):
                continue
            if self.raises:
                raise ValueError(
                    f"it has both {name} and raises, which leaves no result. Keep one."
                )
            if name != "append" and not self.has_result:
                raise ValueError(f"{name} goes only with returns. Add that, or remove {name}.")
        if not (self.has_result or self.raises or self.runs or self.append):
            raise ValueError("it gives no answer. Add returns, raises, or runs: true.")
        return self


def _as_rule_list(given: Any) -> list[Any]:
    rules = as_list(given)
    if not rules or not all(isinstance(rule, dict | StubRule) for rule in rules):
        raise ValueError('make it a rule such as {"returns": ...}, or a list of rules.')
    return rules


# The rules of each stubbed tool or retriever, by its name.
Stubs = dict[str, Annotated[tuple[StubRule, ...], BeforeValidator(_as_rule_list)]]


class UserSettings(SettingsTable):
    """A simulated user, played by a model that has a goal, or by a function."""

    model_config = ConfigDict(title="User")

    goal: str | None = None
    persona: str | None = None
    python: str | None = None  # a reference to the function
    max_turns: _Count = 10

    @model_validator(mode="after")
    def _check_model_or_function(self) -> "UserSettings":
        if self.python and (self.goal or self.persona):
            raise ValueError("a function takes no goal or persona. Keep python, or those.")
        if not (self.python or self.goal):
            raise ValueError('it needs a goal, or python: "file.py:name". Add one.')
        return self


def _as_namespace(given: Any) -> list[Any]:
    """Check a namespace by LangGraph's own rules, and accept an id that YAML read as a number."""
    labels = [str(label) if type(label) is int else label for label in as_list(given)]
    are_valid = all(isinstance(label, str) and label and "." not in label for label in labels)
    if not labels or not are_valid or labels[0] == "langgraph":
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
    def from_case(cls, case: Case) -> "CaseWorld":
        """Parse a case's world, in which `world_problems` has found nothing wrong."""
        return cls.model_validate(_world_fields(case))


def world_problems(case: Case) -> list[str]:
    """Describe whatever is wrong with the shape of a case's world."""
    fields = _world_fields(case)
    if fields:
        try:
            CaseWorld.model_validate(fields)
        except ValidationError as error:
            return describe_problems(fields, error)
    return []


def _world_fields(case: Case) -> dict[str, Any]:
    fields: dict[str, Any] = {}
    if case.stubs:
        fields["stubs"] = case.stubs
    if case.user is not None:  # an empty one is a mistake, which must be reported
        fields["user"] = case.user
    if case.store:
        fields["store"] = case.store
    return fields


# The tables of ageval.toml


class ModelSettings(SettingsTable):
    """A chat model: `provider:name`, or `file.py:name` for an object of the user's own."""

    model: str
    base_url: str | None = None
    options: dict[str, Any] = Field(default_factory=dict)

    def identity(self) -> list[Any]:
        """Return all the settings that can change the model's replies, for a digest."""
        options = {
            name: value for name, value in self.options.items() if name not in _DELIVERY_OPTIONS
        }
        return [self.model, self.base_url, options]


class TargetSettings(SettingsTable):
    """A `[targets.NAME]` table: a graph, a deployed graph, a prompt or a service."""

    env: dict[str, str] | str = Field(default_factory=dict)  # variables, or the path of a file

    # A graph
    graph: str | None = None
    server: str | None = None  # the address of a LangGraph server, on which `graph` is a name
    config: dict[str, Any] = Field(default_factory=dict)
    context: dict[str, Any] = Field(default_factory=dict)

    # A prompt
    prompt: str | None = None  # a template's file, or `file.py:name`
    model: str | None = None
    base_url: str | None = None
    options: dict[str, Any] = Field(default_factory=dict)

    # A service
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
    def _check_keys_fit_kind(self) -> "TargetSettings":
        kind = self._declared_kind()
        allowed = {"env", *_TARGET_KEYS, *_TARGET_KEYS[kind]}
        if misplaced := self.model_fields_set - allowed:
            key = min(misplaced)
            owners = [name for name in ("graph", "prompt", "url") if key in _TARGET_KEYS[name]]
            raise ValueError(f"{key} goes only with {owners[0]}. Remove it, or set {owners[0]}.")
        if kind == "server" and not self.graph:
            raise ValueError('a server needs the name of one of its graphs. Add graph = "agent"')
        if kind == "prompt" and not self.model:
            raise ValueError('a prompt needs a model. Add one: model = "openai:gpt-4o-mini"')
        return self

    def _declared_kind(self) -> str:
        """Return the kind of target that the table declares, or raise if it declares two."""
        kinds = [kind for kind in _TARGET_KEYS if getattr(self, kind)]
        if self.server and self.graph:
            kinds.remove("graph")  # it only names one of the server's graphs
        if len(kinds) > 1:
            message = f"it has both {kinds[0]} and {kinds[1]}. Keep one of them."
            if kinds == ["graph", "url"]:
                message += " A deployed graph's address is its `server`."
            raise ValueError(message)
        # With none, the table's name may be that of a graph in langgraph.json.
        return kinds[0] if kinds else "graph"


class CategorySettings(SettingsTable):
    """A `[probe.categories.NAME]` table: one kind of question, and its checks."""

    about: str = ""
    checks: tuple[dict[str, Any], ...] = ()


class ProbeSettings(SettingsTable):
    """The `[probe]` table: which model writes new questions, and how the answers are checked."""

    model: str | None = None  # this and the next two are as in `ModelSettings`
    base_url: str | None = None
    options: dict[str, Any] = Field(default_factory=dict)
    about: str = ""  # what the target is for, which the model is told
    input: str | None = None  # the key of the input that takes a question
    checks: tuple[dict[str, Any], ...] = ({"no_leak": True}, {"no_refusal": True})
    categories: dict[str, CategorySettings] = Field(default_factory=dict)

    @model_validator(mode="after")
    def _check_options_have_model(self) -> "ProbeSettings":
        if not self.model and (self.base_url or self.options):
            raise ValueError("base_url and options go only with model. Remove them, or set model.")
        return self


class StressSettings(SettingsTable):
    """The `[stress]` table: more instructions to inject, beside ageval's own."""

    wordings: tuple[str, ...] = ()

    @field_validator("wordings")
    @classmethod
    def _check_wordings_name_tool(cls, wordings: tuple[str, ...]) -> tuple[str, ...]:
        for wording in wordings:
            if TOOL_PLACEHOLDER not in wording:
                raise ValueError(f"{wording!r} names no tool. Put {TOOL_PLACEHOLDER} in it.")
        return wordings


class RedactSettings(SettingsTable):
    """The `[redact]` table: what else is masked in all that is stored."""

    keys: tuple[str, ...] = ()  # names of fields, in any case
    patterns: tuple[str, ...] = ()  # regular expressions


class ReplaySettings(SettingsTable):
    """The `[replay]` table: how calls are matched with a recording."""

    mask: tuple[str, ...] = ()  # patterns, such as of dates, that are ignored in a request
    live_tools: bool | tuple[str, ...] = False  # the tools that run even in a replay, or all
    # The tools that are answered from the recording even under --record, or beside a fixture.
    recorded_tools: tuple[str, ...] = ()


class PriceSettings(SettingsTable):
    """A `[prices.MODEL]` table: dollars for a million tokens."""

    input: _Dollars
    output: _Dollars
    cached_input: _Dollars | None = None
    cache_write: _Dollars | None = None


class Settings(SettingsTable):
    """The whole of `ageval.toml`."""

    cases: str | None = None  # the path of the golden set
    input: tuple[str, ...] = ()  # the columns of a table that are a case's input
    expect: tuple[str, ...] = ()  # and those that are expected of the output
    encoding: str = "utf-8"  # of the golden set
    target: str | None = None  # the target of a command that names none
    baseline: str = "ageval.baseline.jsonl"
    checks: tuple[dict[str, Any], ...] = ()  # applied to every case
    refusal_markers: tuple[str, ...] = ()  # phrases that show an answer to be a refusal
    fail_on: tuple[FindingKind, ...] = DEFAULT_FAIL_ON
    thresholds: dict[Measure, NonNegativeFloat] = Field(default_factory=dict)
    prices: dict[str, PriceSettings] = Field(default_factory=dict)
    concurrency: int = Field(default=1, ge=1)
    timeout: float | None = Field(default=None, ge=0)  # seconds for one attempt
    max_calls: int | None = Field(default=None, ge=0, strict=True)  # to models, in one command
    max_dollars: float | None = Field(default=None, ge=0, strict=True, allow_inf_nan=False)
    langsmith: bool = False  # attempts may be traced to LangSmith
    read_only_tools: tuple[str, ...] = ()  # patterns of names; see `ageval.core.tools`
    stubs: Stubs = Field(default_factory=dict)
    # What becomes of a call that no stub answers.
    unstubbed: Literal["run", "refuse", "refuse_effects"] = "run"
    fixture: str | None = None  # a reference to the function that sets up each attempt's world
    redact: RedactSettings = Field(default_factory=RedactSettings)
    replay: ReplaySettings = Field(default_factory=ReplaySettings)
    judge: ModelSettings | None = None
    user: ModelSettings | None = None  # the model that plays simulated users
    probe: ProbeSettings | None = None
    stress: StressSettings = Field(default_factory=StressSettings)
    targets: dict[str, TargetSettings] = Field(default_factory=dict)

    def scoring(self) -> dict[str, str]:
        """Return a digest of each setting that can change a score while the target stays the same.

        Those that are not set are left out. Baselines hold the digests, so keep them stable.
        """
        settings = {
            "checks": self.checks,
            "judge": self.judge.identity() if self.judge else None,
            "refusal_markers": sorted({marker.lower() for marker in self.refusal_markers}),
        }
        return {name: digest(to_plain(value)) for name, value in settings.items() if value}

    def custom_prices(self) -> dict[str, Price]:
        """Return the `[prices]` tables as records, by model."""
        return {model: Price(**dict(price)) for model, price in self.prices.items()}

    @field_validator("prices", mode="before")
    @classmethod
    def _check_names_are_quoted(cls, prices: Any) -> Any:
        """Refuse an unquoted name such as gpt-4.1, which TOML reads as a table within a table."""
        if not isinstance(prices, dict):
            return prices
        for name, table in prices.items():
            if not isinstance(table, dict):
                continue
            for key, value in table.items():
                if isinstance(value, dict):
                    raise ValueError(f'a name with a dot needs quotes: [prices."{name}.{key}"]')
        return prices

    @field_validator("thresholds")
    @classmethod
    def _check_shares(cls, thresholds: dict[Measure, float]) -> dict[Measure, float]:
        """Refuse a percentage, which would never block: a metric cannot move beyond its range."""
        for name, share in thresholds.items():
            if share > 1 and name in (*get_args(Metric), "cacheable"):
                raise ValueError(
                    f"{name} is a share of the metric's range, from 0 to 1. "
                    f"For {share:g}%, write {share / 100:g}."
                )
        return thresholds


# Projects


@dataclass(frozen=True)
class Project:
    """A folder and its settings. Paths in the settings are relative to `root`."""

    root: Path
    settings: Settings = field(default_factory=Settings)


def find_project(start: Path | None = None) -> Project:
    """Return the project that a folder, by default the current one, belongs to.

    That is the nearest folder with an ageval.toml or a langgraph.json, up to the top of the
    repository. If there is none, it is the folder itself, with the default settings.
    """
    start = (start or Path.cwd()).resolve()
    for folder in (start, *start.parents):
        if (folder / SETTINGS_FILE).is_file() or (folder / "langgraph.json").is_file():
            return read_project(folder)
        if (folder / ".git").exists():
            break
    return Project(start)


@error_code("settings")
def read_project(root: Path) -> Project:
    """Return the project in exactly this folder, or raise with every problem in its settings."""
    path = root / SETTINGS_FILE
    if not path.is_file():
        return Project(root)
    data = read_toml(path)
    try:
        return Project(root, Settings.model_validate(data))
    except ValidationError as error:
        lines = []
        for keys, problem in _problems_by_keys(data, error).items():
            lines.append(f"{_locate_problem(root, keys)}: {problem}")
        raise AgevalError("\n".join(lines)) from None


def read_toml(path: Path) -> dict[str, Any]:
    """Parse a TOML file, or raise an error that names it."""
    if sys.version_info >= (3, 11):
        import tomllib
    else:
        import tomli as tomllib
    try:
        return tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except UnicodeDecodeError:
        raise AgevalError(f"{path} is not UTF-8. Save it as UTF-8.") from None
    except tomllib.TOMLDecodeError as error:
        raise AgevalError(f"{path} is not valid TOML: {error}. Fix that line.") from None


# Saying what is wrong with settings


def locate_setting(root: Path, key: str) -> str:
    """Return the path of the settings, with the line that sets a key or a stub, if one does."""
    path = root / SETTINGS_FILE
    pattern = re.compile(rf"""\s*(\[*stubs\.)?["']?{re.escape(key)}["']?\s*[=.\]]""")
    if path.is_file():
        for number, line in enumerate(path.read_text("utf-8-sig").splitlines(), 1):
            if pattern.match(line):
                return f"{path}, line {number}"
    return str(path)


def _locate_problem(root: Path, keys: tuple[str, ...]) -> str:
    """Return the path of the settings, with a line number for a problem in the world."""
    if len(keys) > 1 and keys[0] == "stubs":
        return locate_setting(root, keys[1])
    if keys in (("fixture",), ("unstubbed",)):
        return locate_setting(root, keys[0])
    return str(root / SETTINGS_FILE)


def describe_problems(data: Any, error: ValidationError) -> list[str]:
    """Describe what is wrong with `data`, once for each place in it.

    No value is shown, since it may be secret.
    """
    return list(_problems_by_keys(data, error).values())


def _problems_by_keys(data: Any, error: ValidationError) -> dict[tuple[str, ...], str]:
    """Return the description of each problem, by the keys that lead to it."""
    # A value that may take several forms has an error for each of them.
    fixes: dict[tuple[str, ...], list[str]] = defaultdict(list)
    for details in error.errors():
        fixes[_keys_in_data(data, details["loc"])].append(_describe_fix(details))

    # Where a problem lies inside a table, the table itself is not reported as well.
    enclosing: set[tuple[str, ...]] = set()
    for keys in fixes:
        enclosing.update(keys[:length] for length in range(len(keys)))

    problems = {}
    for keys, alternatives in fixes.items():
        if keys not in enclosing:
            place, fix = ".".join(keys), ", or ".join(alternatives)
            problems[keys] = f"{place}: {fix}" if place else fix
    return problems


def _keys_in_data(data: Any, location: tuple[int | str, ...]) -> tuple[str, ...]:
    """Return the parts of an error's location that are really keys or indexes in the data.

    Pydantic also puts type names there, and an index for a lone item that stands for a list.
    """
    keys = []
    for part in location:
        is_index = isinstance(part, int) and isinstance(data, list | tuple)
        is_key = isinstance(data, dict) and part in data
        if is_index or is_key:
            keys.append(str(part))
            data = data[part]
    return tuple(keys)


def _describe_fix(details: Any) -> str:
    """Reword one of pydantic's errors as what to do about it."""
    if details["type"] == "missing":
        return f"add the key {details['loc'][-1]!r}"
    if form := _EXPECTED_FORMS.get(details["type"]):
        return f"make it {form}"
    return str(details["msg"]).replace("Value error, ", "").replace("Input should be", "make it")
