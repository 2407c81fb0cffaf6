"""A run or a diff, written for a person or a program. Each format is imported when asked for."""

from collections.abc import Sequence
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, TextIO

from ageval.core.errors import AgevalError, suggest

if TYPE_CHECKING:
    from ageval.analysis.diff import Diff
    from ageval.analysis.run import Run

FORMATS = ("terminal", "json", "markdown", "junit", "html")
_EXTENSIONS = dict(zip((".txt", ".json", ".md", ".xml", ".html"), FORMATS, strict=True))


def format_of(path: Path) -> str:
    """The format that a report file's extension asks for."""
    if (extension := path.suffix.lower()) not in _EXTENSIONS:
        raise AgevalError(
            f"{path}: the extension names no report format. Use one of {', '.join(_EXTENSIONS)}."
        )
    return _EXTENSIONS[extension]


def write_report(
    subject: "Run | Diff", format: str, out: TextIO, *, everything: bool = False
) -> None:
    """`everything` lifts the terminal report's limit of about one screen."""
    if format not in FORMATS:
        raise AgevalError(f"unknown format {format!r}. {suggest(format, FORMATS)}")
    options = {"everything": everything} if format == "terminal" else {}
    import_module(f"{__name__}.{format}").write(subject, out, **options)


def write_case(case_id: str, runs: "Sequence[Run]", out: TextIO) -> None:
    """One case step by step, in the terminal. Two runs are shown side by side."""
    from ageval.reports.terminal_case import write

    write(case_id, runs, out)
