"""`run`, `arun` and `diff`: ageval from Python."""

import asyncio
import os
from collections.abc import Collection, Iterable, Mapping
from pathlib import Path
from typing import Any

from ageval.analysis.diff import Diff
from ageval.analysis.gate import Policy
from ageval.analysis.run import Run
from ageval.cases import Case
from ageval.golden.selection import GoldenSet, golden_set
from ageval.running.comparing import compare, run_target
from ageval.running.plan import Options, options_for
from ageval.settings import Project, find_project
from ageval.store.finding import find_run

File = str | os.PathLike[str]
Cases = File | Iterable[Case | Mapping[str, Any]]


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
    given = _given(trials, concurrency, timeout, judge, out, resume)
    return run_target(target, *_prepare([target], cases, given))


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

    given = _given(trials, concurrency, timeout, judge, out, resume)
    golden, options = _prepare([target], cases, given)
    token = callers_loop.set(asyncio.get_running_loop())
    try:
        return await asyncio.to_thread(run_target, target, golden, options)
    finally:
        options.cancelled.set()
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
    golden, options = _prepare([old, new], cases, _given(trials, concurrency, timeout, judge))
    old, new = (_stored(side, options.project) or side for side in (old, new))
    return compare(old, new, golden, options, Policy.of(options.project.settings, fail_on))


def _given(
    trials: int,
    concurrency: int | None,
    timeout: float | None,
    judge: Any,
    out: File | None = None,
    resume: bool = False,
) -> dict[str, Any]:
    return locals() | {"out": out and Path(out)}


def _prepare(
    targets: list[Any], cases: Cases | None, given: dict[str, Any]
) -> tuple[GoldenSet, Options]:
    """A call that names nothing on disk reads nothing from it, `ageval.toml` included."""
    on_disk = any(isinstance(each, str | os.PathLike) for each in (*targets, cases, given["out"]))
    project = find_project() if on_disk else Project(Path.cwd())
    return golden_set(cases, project), options_for(project, **given)


def _stored(side: Any, project: Project) -> Run | None:
    return find_run(os.fspath(side), project) if isinstance(side, str | os.PathLike) else None
