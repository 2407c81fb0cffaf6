"""Printing a page of tables, as `history`, `probe`, `mutate` and `compare` make."""

from datetime import datetime, timezone
from functools import partial
from typing import Any

from ageval.cli.options import format_options
from ageval.cli.output import Output
from ageval.core.errors import AgevalError
from ageval.core.git import current_commit
from ageval.core.records import Manifest
from ageval.core.settings import Project
from ageval.reports import format_of
from ageval.reports.page import FORMATS, Page, write_page

page_options = format_options(FORMATS, "Also write all of it to a .html, .md, .json or .txt file.")


class PageOutput(Output):
    """An `Output` for a `Page`, which has no JUnit form."""

    def __init__(self, flags: dict[str, Any], project: Project) -> None:
        for path in flags["reports"]:
            if format_of(path) not in FORMATS:
                raise AgevalError(f"{path}: this report has no JUnit form. Use .html or .md.")
        super().__init__(flags, project)
        self._root = project.root

    def publish_page(self, page: Page, made: Manifest | None = None) -> None:
        now = datetime.now(timezone.utc).isoformat()
        made = (
            made
            if made and made.created
            else Manifest("", created=now, commit=current_commit(self._root))
        )
        self._send(partial(write_page, page, made), made)
