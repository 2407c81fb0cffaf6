"""Reports: what a command found, written for a person or for a program.

A report is made in two steps. A *builder* (`builders/`, one for each command) turns a result into
a `Document` of blocks (`document.py`). A *renderer* (`terminal.py`, `markdown.py`, `html/`) writes
any document in its format. Builders know no format's syntax and escape nothing. Renderers know
blocks and not commands, escape every text, and cut the document to the room that they have.
JSON, JUnit XML and CSV are data formats, and read the records instead.

To give a new command a report in every format, write one builder:

    def build_slowest(data: dict[str, Any]) -> Document:
        rows = [[node["name"], wording.count(node["ms"])] for node in data["nodes"]]
        return Document(
            title="SLOWEST",
            headline=plural(len(rows), "node"),
            blocks=[
                Table("Slowest first", ["Node", "ms"], rows),
                Warnings(data["warnings"]),
                NextSteps([Command("ageval show --all", purpose="See the whole run")]),
            ],
            data=data,  # what `--format json` prints
        )

The command passes it to `DocumentOutput.publish_document` (`ageval/cli/output.py`). An empty block
is left out, so a builder needs no conditions around its blocks. A new kind of block is a class in
`document.py`, a method in each of the two text renderers, and a macro in `html/blocks.html`.

Builders and renderers are imported only when they are used, to keep start-up short.
"""

from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, TextIO

from ageval.core.errors import AgevalError, suggest

if TYPE_CHECKING:
    from ageval.analysis.diff import Diff
    from ageval.analysis.run import Run
    from ageval.reports.document import Document

# Each format is written by the module of the same name.
FORMATS = ("terminal", "json", "markdown", "junit", "html", "github", "csv")
DOCUMENT_FORMATS = ("terminal", "json", "markdown", "html", "github")  # JUnit XML needs tests
_DATA_FORMATS = ("json", "junit", "csv")
_FORMAT_BY_EXTENSION = {
    ".txt": "terminal",
    ".json": "json",
    ".md": "markdown",
    ".xml": "junit",
    ".html": "html",
    ".csv": "csv",
}


def format_for_path(path: Path) -> str:
    """Return the format that a report file's extension asks for."""
    extension = path.suffix.lower()
    if extension not in _FORMAT_BY_EXTENSION:
        known = ", ".join(_FORMAT_BY_EXTENSION)
        raise AgevalError(f"{path}: the extension names no report format. Use one of {known}.")
    return _FORMAT_BY_EXTENSION[extension]


def write_document(
    document: "Document", format: str, out: TextIO, *, everything: bool = False
) -> None:
    """Write a document in one of `DOCUMENT_FORMATS`, or if it has tests, as JUnit XML.

    `everything` lifts the terminal's limit of about one screen.
    """
    module = import_module(f"{__name__}.{format}")
    if format == "json":
        module.write_data(document.data, out)
    elif format == "junit":
        module.write_tests(document.tests, out)
    elif format in ("terminal", "github"):
        module.render(document, out, everything=everything)
    else:
        module.render(document, out)


def write_report(
    subject: "Run | Diff", format: str, out: TextIO, *, everything: bool = False
) -> None:
    """Write the report of a run or a diff in one of `FORMATS`."""
    if format not in FORMATS:
        raise AgevalError(f"unknown format {format!r}. {suggest(format, FORMATS)}")
    if format in _DATA_FORMATS:
        import_module(f"{__name__}.{format}").write(subject, out)
        return
    from ageval.analysis.run import Run

    if isinstance(subject, Run):
        from ageval.reports.builders.run import build_run

        document = build_run(subject)
    else:
        from ageval.reports.builders.diff import build_diff

        document = build_diff(subject)
    write_document(document, format, out, everything=everything)
