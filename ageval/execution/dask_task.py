"""On a Dask worker: one side of one run, in a process of its own.

So each run imports the code as it is now, two versions never share a module, and a target that
crashes or hangs leaves the Dask worker standing.
"""

import json
import pickle
import time
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass, replace
from importlib.metadata import version
from pathlib import Path
from typing import Any
from uuid import uuid4

from ageval.core.errors import AgevalError
from ageval.core.records import Manifest, encode_attempt
from ageval.execution.jobs import AttemptResult, Job, Origin, Plan
from ageval.execution.pool import Workers, open_workers
from ageval.execution.threads import in_background
from ageval.targets.checkout.checkout import checkout
from ageval.targets.loading import file_digest

_open: dict[str, Workers] = {}


@dataclass(frozen=True)
class Loaded:
    """A target that a Dask worker holds ready."""

    token: str  # known to this process alone, so that no other repeats its attempts
    manifest: Manifest
    sources: dict[str, str]  # path from the project's folder → digest


def answer(request: bytes) -> bytes:
    """Pickled both ways, since Dask would look inside plain arguments for keys of its own."""
    from distributed import secede

    # It only waits, and need not hold one of the Dask worker's threads.
    secede()  # type: ignore[no-untyped-call]
    call: Callable[..., Any]
    try:
        call, *arguments = pickle.loads(request)
        return pickle.dumps(call(*arguments))
    except AgevalError as error:
        return pickle.dumps(AgevalError(str(error)))


def load(plan: Plan, cwd: Path, ageval: str) -> Loaded:
    """`cwd` is relative to the project's folder."""
    from distributed import get_worker

    if (own := version("ageval-diff")) != ageval:
        raise AgevalError(f"It has ageval {own}, and this is {ageval}. Install the same there.")
    root = plan.target.working_root if plan.target.working_root.is_dir() else Path.cwd()
    if not (root / cwd).is_dir():
        raise AgevalError(f"It has no folder {root / cwd}. Copy the project there.")
    with ExitStack() as stack:
        plan = _moved(plan, root, stack)
        workers = stack.enter_context(open_workers(plan, 1, Origin(root / cwd)))
        loaded = Loaded(uuid4().hex, workers.description.manifest, _sources(workers, root))
        _open[loaded.token] = workers
        stack.callback(_open.pop, loaded.token)
        dask_worker, closing = get_worker(), stack.pop_all()
    key = dask_worker.get_current_task()
    in_background(lambda: _close_when_released(key, dask_worker.state.tasks, closing))
    return loaded


def _moved(plan: Plan, root: Path, stack: ExitStack) -> Plan:
    """A commit is checked out again, from this machine's clone."""
    theirs = plan.target.checkout
    copy = stack.enter_context(checkout(theirs.commit, root, theirs.overrides)) if theirs else None
    return replace(plan, target=replace(plan.target, working_root=root, checkout=copy))


def _sources(workers: Workers, root: Path) -> dict[str, str]:
    found = {file.resolve(): digest for file, digest in workers.description.sources.items()}
    root = root.resolve()
    if (names := root / "langgraph.json").is_file():
        found[names] = file_digest(names)
    return {
        (file.relative_to(root) if file.is_relative_to(root) else file).as_posix(): digest
        for file, digest in found.items()
    }


def _close_when_released(key: Any, tasks: dict[Any, Any], closing: ExitStack) -> None:
    """Dask forgets the task that loaded the target when its client ends, even by `kill -9`."""
    with closing:
        while key in tasks:
            time.sleep(0.2)


def play(token: str, job: Job) -> tuple[AttemptResult, list[str]] | None:
    """With those of this machine's secrets that the attempt gives away, to be redacted.

    None when Dask has run a lost task again, in a restarted worker.
    """
    if (workers := _open.get(token)) is None:
        return None
    played = workers.play(job)
    line, secrets = encode_attempt(played.attempt).decode(), workers.description.secrets
    return played, [each for each in secrets if json.dumps(each, ensure_ascii=False)[1:-1] in line]
