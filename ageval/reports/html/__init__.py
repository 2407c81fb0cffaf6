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
    out.writelines(
        page.generate(
            view=view, picture=picture, drawings=drawings(picture), data=data, wording=wording
        )
    )


def templates(*folders: Path) -> Environment:
    """Autoescaping templates. Those in `folders` may include `base.css`, the look of any page."""
    environment = Environment(
        loader=FileSystemLoader([*folders, Path(__file__).parent]),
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
