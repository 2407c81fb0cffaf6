"""The golden file that a command adds cases to."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path

from ageval.core.cases import Case
from ageval.core.errors import AgevalError
from ageval.core.settings import SETTINGS_FILE, Project, Settings
from ageval.datasets.golden.loading import GoldenContents, read_golden
from ageval.workflows.monitor.appending import append


class GoldenFile:
    """The file that was named, or else the project's, read as the project would. It may be new."""

    def __init__(self, given: Path | None, project: Project) -> None:
        own = project.root / project.settings.cases if project.settings.cases else None
        if (path := given or own) is None:
            raise AgevalError(
                f"No golden set. Pass --cases FILE, or set `cases` in {SETTINGS_FILE}."
            )
        how = project.settings if own is None or own.resolve() == path.resolve() else Settings()
        self.path, self._encoding = path, how.encoding
        self._read = partial(
            read_golden,
            input=how.input,
            expect=how.expect,
            encoding=how.encoding,
            root=project.root,
        )
        is_blank = not path.exists() or (path.is_file() and not path.read_bytes().strip())
        self.golden = GoldenContents([], [], []) if is_blank else self._read(path)

    def append(self, cases: Sequence[Case]) -> bool:
        """Whether it was safe, and so was done."""
        return append(self.path, self._encoding, self.golden, cases, self._read)
