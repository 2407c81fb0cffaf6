"""`run`, `arun`, `diff` and `blame`: ageval from Python."""

import asyncio
import logging
import os
from collections.abc import Collection, Iterable, Mapping
from pathlib import Path
from typing import Any

from ageval.analysis.diff import Diff
from ageval.analysis.run import Run
from ageval.core.cases import Case
from ageval.core.errors import AgevalError
from ageval.core.settings import SETTINGS_FILE, Project, Settings, find_project
from ageval.datasets.golden.loading import GoldenSet, load_golden_set
from ageval.execution.jobs import RunOptions
from ageval.execution.session import Session
from ageval.execution.variant import Variant
from ageval.storage.find import find_run, project_policy
from ageval.storage.runs import StorageOptions
from ageval.workflows.diff import compare

File = str | os.PathLike[str]
Cases = File | Iterable[Case | Mapping[str, Any]]

_RULES_FOR_TOOLS = ("stubs", "unstubbed", "read_only_tools")
_UNREADABLE = (
    f"Warning: {SETTINGS_FILE} could not be read, so any tool without a stub in its case is refused. "
    "`ageval validate` says what is wrong with it."
)


def run(
    target: Any,
    cases: Cases,
    *,
    trials: int = 1,
    concurrency: int | None = None,
    timeout: float | None = None,
    judge: Any = None,
    out: File | None = None,
    resume: bool = False,
) -> Run:
    """Run a target on every case. Nothing is written unless `out` names a folder.

    A target is a graph, a Runnable, a function of the input, or text such as "agent.py:graph".
    """
    golden, runner = _prepare([target], cases, trials, concurrency, timeout, judge, out, resume)
    return runner.run(runner.variant(target), golden)


async def arun(
    target: Any,
    cases: Cases,
    *,
    trials: int = 1,
    concurrency: int | None = None,
    timeout: float | None = None,
    judge: Any = None,
    out: File | None = None,
    resume: bool = False,
) -> Run:
    """`run` without blocking the event loop, on which the target's coroutines then run."""
    from ageval.targets.event_loop import callers_loop

    golden, runner = _prepare([target], cases, trials, concurrency, timeout, judge, out, resume)
    token = callers_loop.set(asyncio.get_running_loop())
    try:
        return await asyncio.to_thread(runner.run, runner.variant(target), golden)
    finally:
        runner.progress.cancelled.set()
        callers_loop.reset(token)


def diff(
    old: Any,
    new: Any,
    cases: Cases | None = None,
    *,
    trials: int = 1,
    concurrency: int | None = None,
    timeout: float | None = None,
    judge: Any = None,
    fail_on: Collection[str] | None = None,
) -> Diff:
    """Compare two sides. Each is a `Run`, a stored run's name, or a target to run on `cases`."""
    golden, runner = _prepare([old, new], cases, trials, concurrency, timeout, judge)
    policy = project_policy(runner.project, fail_on)
    return compare(_side(old, runner), _side(new, runner), golden, runner, policy)


def blame(
    old: Any,
    new: str,
    cases: Cases | None = None,
    *,
    trials: int = 1,
    concurrency: int | None = None,
    timeout: float | None = None,
    judge: Any = None,
    fail_on: Collection[str] | None = None,
    budget: int | None = None,
    live_tools: bool = False,
) -> Diff:
    """`diff`, and a search for the edits that broke its cases, which is its `to_dict()["blame"]`.

    `old` is a target at a ref, such as "agent@main", or a baseline. `new` is a target's text.
    With `live_tools`, a mix may also make effects that neither version made.
    """
    from ageval.workflows.blame.blame import blame, require_versions

    golden, runner = _prepare([old, new], cases, trials, concurrency, timeout, judge)
    before, after = _side(old, runner), _side(new, runner)
    variant = require_versions(before, after, runner.project.root)
    diff = compare(before, after, golden, runner, project_policy(runner.project, fail_on))
    diff.blame = blame(diff, before, variant, golden, runner, budget, live_tools)
    return diff


def _prepare(
    targets: list[Any],
    cases: Cases | None,
    trials: int,
    concurrency: int | None,
    timeout: float | None,
    judge: Any,
    out: File | None = None,
    resume: bool = False,
) -> tuple[GoldenSet, Session]:
    """A call that names nothing on disk takes only the rules for tools from `ageval.toml`."""
    on_disk = any(isinstance(each, str | os.PathLike) for each in (*targets, cases, out))
    project = find_project() if on_disk else _project_for_objects()
    pace = RunOptions.from_settings(project.settings, concurrency=concurrency, timeout=timeout)
    storage = StorageOptions(keep=False, out=Path(out), resume=resume) if out else None
    return load_golden_set(cases, project), Session(project, trials, pace, storage, judge=judge)


def _project_for_objects() -> Project:
    """Return a project with no settings but those that keep tools from really running.

    A file that cannot be read must neither stop a target that has no tools, nor let a tool run.
    """
    try:
        found = find_project().settings
    except (AgevalError, OSError, ImportError):  # Python 3.10 may lack tomli
        logging.getLogger("ageval").warning(_UNREADABLE)
        found = Settings(unstubbed="refuse")
    rules = {name: getattr(found, name) for name in _RULES_FOR_TOOLS}
    return Project(Path.cwd(), Settings(**rules))


def _side(given: Any, runner: Session) -> Run | Variant:
    if isinstance(given, str | os.PathLike):
        return find_run(os.fspath(given), runner.project) or runner.variant(given)
    return given if isinstance(given, Run) else runner.variant(given)
