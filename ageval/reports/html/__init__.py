"""One HTML file that works offline and fetches nothing."""

from pathlib import Path
from typing import Any, TextIO

from jinja2 import Environment, FileSystemLoader, StrictUndefined

from ageval.analysis.diff import Diff
from ageval.analysis.run import Run
from ageval.reports import wording
from ageval.reports.diff_view import diff_view
from ageval.reports.escaping import terminal_line
from ageval.reports.html.cases import cases_data
from ageval.reports.html.drawing import drawings
from ageval.reports.picture import picture_of
from ageval.reports.run_view import run_view


def write(subject: Run | Diff, out: TextIO) -> None:
    view = diff_view(subject) if isinstance(subject, Diff) else run_view(subject)
    picture = picture_of(subject)
    page = templates().get_template("report.html")
    data = cases_data(subject, view)
    worst = [each for each in data["cases"] if each["note"] and _is_bad(each, subject)]
    parts = {"picture": picture, "drawings": drawings(picture), "data": data, "worst": worst}
    out.writelines(page.generate(view=view, wording=wording, **parts))


def _is_bad(case: dict[str, Any], subject: Run | Diff) -> bool:
    """Whether it belongs on the first screen."""
    if isinstance(subject, Run):
        return case["outcomes"][0] in ("error", "fail", "unscored")
    blocks = subject.verdict == "regression"
    names = ("broken", "edited", "effects") if blocks else ("unconfirmed", "unscored")
    return subject.verdict != "pass" and case["outcomes"][0] in names


def templates() -> Environment:
    """They escape all that they are given."""
    environment = Environment(
        loader=FileSystemLoader(Path(__file__).parent),
        autoescape=True,
        undefined=StrictUndefined,
        finalize=_printable,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.policies["json.dumps_kwargs"] = {"ensure_ascii": False, "separators": (",", ":")}
    return environment


def _printable(value: Any) -> Any:
    return terminal_line(value) if type(value) is str else value
