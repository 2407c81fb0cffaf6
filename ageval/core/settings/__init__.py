"""`ageval.toml`: a project's settings."""

import re
import sys
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Any, Literal, get_args

from pydantic import Field, NonNegativeFloat, ValidationError, field_validator

from ageval.core.errors import AgevalError
from ageval.core.records import Price
from ageval.core.settings.base import ModelSettings, Table
from ageval.core.settings.probe import ProbeSettings
from ageval.core.settings.problems import problems_in
from ageval.core.settings.targets import TargetSettings
from ageval.core.settings.world import Stubs
from ageval.core.values import digest, plain

FILE_NAME = "ageval.toml"

Kind = Literal["broken", "edited", "metric", "cost", "effects", "path", "tools"]
DEFAULT_FAIL_ON: tuple[Kind, ...] = ("broken", "edited", "metric", "cost", "effects")
Metric = Literal["exact_match", "set_f1", "schema_pass_rate", "judge_score", "refusal_rate"]
Measure = Literal[Metric, "model_calls", "tool_calls", "tokens", "node_calls", "dollars"]
_Dollars = Annotated[float, Field(ge=0, allow_inf_nan=False)]


class RedactSettings(Table):
    """The `[redact]` table: what is masked in all that is stored."""

    keys: tuple[str, ...] = ()
    patterns: tuple[str, ...] = ()


class ReplaySettings(Table):
    """The `[replay]` table: how calls are matched with a recording."""

    mask: tuple[str, ...] = ()  # patterns, such as dates, that requests are matched without
    live_tools: bool | tuple[str, ...] = False
    # They are answered from the recording even under --record, or beside a fixture.
    recorded_tools: tuple[str, ...] = ()


class PriceSettings(Table):
    """A `[prices.MODEL]` table: dollars for a million tokens."""

    input: _Dollars
    output: _Dollars
    cached_input: _Dollars | None = None


class Settings(Table):
    """The whole of `ageval.toml`."""

    cases: str | None = None
    input: tuple[str, ...] = ()
    expect: tuple[str, ...] = ()
    encoding: str = "utf-8"
    target: str | None = None
    baseline: str = "ageval.baseline.jsonl"
    checks: tuple[dict[str, Any], ...] = ()
    refusal_markers: tuple[str, ...] = ()
    fail_on: tuple[Kind, ...] = DEFAULT_FAIL_ON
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
        return {name: digest(plain(value)) for name, value in settings.items() if value}

    def own_prices(self) -> dict[str, Price]:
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
        if (folder / FILE_NAME).is_file() or (folder / "langgraph.json").is_file():
            return read_project(folder)
        if (folder / ".git").exists():
            break
    return Project(start)


def read_project(root: Path) -> Project:
    path = root / FILE_NAME
    if not path.is_file():
        return Project(root)
    data = read_toml(path)
    try:
        return Project(root, Settings.model_validate(data))
    except ValidationError as error:
        lines = (f"{_place(root, problem)}: {problem}" for problem in problems_in(data, error))
        raise AgevalError("\n".join(lines)) from None


def _place(root: Path, problem: str) -> str:
    key = re.match(r"(?:stubs\.|(?=fixture:|unstubbed:))([^.:]+)", problem)
    return place_of(root, key[1]) if key else str(root / FILE_NAME)


def place_of(root: Path, key: str) -> str:
    """The file of settings, with the line that sets a key or opens its table, if one does."""
    path, setting = root / FILE_NAME, rf"""\s*(\[*stubs\.)?["']?{re.escape(key)}["']?\s*[=.\]]"""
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
