"""Where an error was raised, in terms that are the same in any checkout and on any machine."""

import traceback
from dataclasses import replace
from itertools import groupby
from pathlib import Path

from ageval.core.errors import describe_error
from ageval.core.records import Failure
from ageval.core.values import to_plain

_OURS = Path(__file__).parents[1]
_INSTALLED = {"site-packages", "dist-packages"}
_MOST_LINES = 60
_MOST_CAUSES = 4


def located(failure: Failure, error: BaseException, root: Path) -> Failure:
    """The failure with its traceback, and the project's innermost line in it."""
    root = root.resolve()
    lines: list[str] = []
    for each in reversed(_causes(error)):
        frames = [
            (_in_project(f.filename, root), f) for f in traceback.extract_tb(each.__traceback__)
        ]
        own = [index for index, (file, _) in enumerate(frames) if file]
        if own:
            file, frame = frames[own[-1]]
            failure = replace(failure, file=file, line=frame.lineno)
            lines += _folded(frames[own[0] :])
        lines.append(describe_error(each) if each is not error else failure.message)
    return (
        replace(failure, traceback=tuple(to_plain(lines[-_MOST_LINES:])))
        if failure.file
        else failure
    )


def _causes(error: BaseException) -> list[BaseException]:
    """The error, then what it was raised from. A group stands on its first member."""
    found = [error]
    while len(found) <= _MOST_CAUSES:
        last = found[-1]
        members = (
            last.args[1] if type(last).__name__.endswith("ExceptionGroup") and last.args[1:] else ()
        )
        context = None if last.__suppress_context__ else last.__context__
        cause = members[0] if members else last.__cause__ or context
        if not isinstance(cause, BaseException) or cause in found:
            break
        found.append(cause)
    return found


def _in_project(filename: str, root: Path) -> str | None:
    path = Path(filename).resolve()
    if filename.startswith("<") or not path.is_relative_to(root) or path.is_relative_to(_OURS):
        return None
    relative = path.relative_to(root)
    return None if _INSTALLED.intersection(relative.parts) else relative.as_posix()


def _folded(frames: list[tuple[str | None, traceback.FrameSummary]]) -> list[str]:
    """A line for each of the project's frames, and one for each stretch of others."""
    lines = [
        f"{file}:{frame.lineno} in {frame.name}: {frame.line}" if file else "… library code"
        for file, frame in frames
    ]
    return [line for line, _ in groupby(lines)]
