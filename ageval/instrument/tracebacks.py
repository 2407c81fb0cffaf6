"""Where an error was raised, in terms that are the same in any checkout and on any machine."""

import traceback
from dataclasses import replace
from itertools import dropwhile, groupby
from pathlib import Path

from ageval.core.errors import describe_error
from ageval.core.records import Failure
from ageval.core.values import to_plain

# A frame, after its file's path in the project, which is None for a library's.
_Frame = tuple[str | None, traceback.FrameSummary]

_AGEVAL_FOLDER = Path(__file__).parents[1]
_PACKAGE_FOLDERS = {"site-packages", "dist-packages"}
_MOST_LINES = 60
_MOST_CAUSES = 4


def with_traceback(failure: Failure, error: BaseException, root: Path) -> Failure:
    """Return the failure with its traceback, and the project's innermost line in that."""
    root = root.resolve()
    lines: list[str] = []
    for cause in reversed(_error_and_causes(error)):
        summaries = traceback.extract_tb(cause.__traceback__)
        frames = [(_project_path(summary.filename, root), summary) for summary in summaries]
        own_frames = [(file, summary) for file, summary in frames if file]
        if own_frames:
            file, innermost = own_frames[-1]
            failure = replace(failure, file=file, line=innermost.lineno)
            lines += _format_frames(frames)
        lines.append(failure.message if cause is error else describe_error(cause))
    if not failure.file:
        return failure
    return replace(failure, traceback=tuple(to_plain(lines[-_MOST_LINES:])))


def _error_and_causes(error: BaseException) -> list[BaseException]:
    """Return the error, and then what it was raised from, as Python would print them."""
    errors = [error]
    while len(errors) <= _MOST_CAUSES:
        cause = _cause(errors[-1])
        if not isinstance(cause, BaseException) or cause in errors:
            break
        errors.append(cause)
    return errors


def _cause(error: BaseException) -> object:
    """Return what an error was raised from. For a group, that is its first member."""
    is_group = type(error).__name__.endswith("ExceptionGroup") and len(error.args) > 1
    if is_group and (members := error.args[1]):
        return members[0]
    if error.__cause__ or error.__suppress_context__:
        return error.__cause__
    return error.__context__


def _project_path(filename: str, root: Path) -> str | None:
    """Return a file's path from the project's folder, or None if it is not the project's own."""
    path = Path(filename).resolve()
    if filename.startswith("<") or path.is_relative_to(_AGEVAL_FOLDER):
        return None
    if not path.is_relative_to(root):
        return None
    relative = path.relative_to(root)
    return relative.as_posix() if _PACKAGE_FOLDERS.isdisjoint(relative.parts) else None


def _format_frames(frames: list[_Frame]) -> list[str]:
    """Return a line for each of the project's frames, and one for each later stretch of others."""
    lines = []
    for file, summary in dropwhile(lambda frame: not frame[0], frames):
        if file:
            lines.append(f"{file}:{summary.lineno} in {summary.name}: {summary.line}")
        else:
            lines.append("… library code")
    return [line for line, _ in groupby(lines)]
