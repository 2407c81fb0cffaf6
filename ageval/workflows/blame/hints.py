"""Which edits to try first. A wrong hint costs one attempt, and never changes the answer."""

import os
import re
from collections.abc import Collection, Sequence
from pathlib import Path

from ageval.analysis.diff import Diff
from ageval.core import git
from ageval.workflows.blame.edits import Edit

_SETTINGS = re.compile(r"(^|/)(ageval\.toml|langgraph\.json|[^/]*\.env[^/]*)$")


def hinted(edits: Sequence[Edit], diff: Diff, case: str) -> frozenset[Edit]:
    """Those that take away or bring a word in which the case's calls were seen to differ."""
    changes = [group.change for group in diff.changes if case in group.cases]
    words = {word for each in changes for word in _differing(str(each.old), str(each.new))}
    return frozenset(edit for edit in edits if _is_mostly_among(edit, words))


def _differing(old: str, new: str) -> set[str]:
    return {*re.findall(r"\w+", old)} ^ {*re.findall(r"\w+", new)}


def _is_mostly_among(edit: Edit, words: set[str]) -> bool:
    own = _differing(edit.old, edit.new)
    return len(own & words) * 2 > len(own)


def touched(edits: Sequence[Edit], opened: Collection[str], root: Path) -> frozenset[Edit]:
    """Those of settings, of files that a case read, and of folders that it listed."""
    top = Path(git.output(root, "rev-parse", "--show-toplevel")).resolve()
    read = {Path(os.path.relpath(root / name, top)) for name in opened}
    return frozenset(
        edit
        for edit in edits
        if read & {Path(edit.file), Path(edit.file).parent} or _SETTINGS.search(edit.file)
    )
