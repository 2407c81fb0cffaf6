"""How to run: the user's options, and what of them another process needs."""

import threading
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Protocol

from ageval.calls.recording.file import Replay
from ageval.cases import Case
from ageval.errors import AgevalError
from ageval.git import Checkout
from ageval.records import Attempt, Manifest
from ageval.settings import Project


@dataclass(frozen=True)
class Options:
    project: Project
    trials: int = 1
    concurrency: int = 1  # in each process
    workers: int = 0  # none: attempts are made in this process
    scheduler: str | None = None  # the address of a Dask cluster
    timeout: float | None = None
    reruns: int | None = None  # the most that a diff may make
    record: Path | None = None
    replay: Path | None = None
    old_side: bool = False  # of a diff, whose sides each have their own replies in a recording
    judge: Any = None  # a chat model, in place of the project's
    keep: bool = False  # store runs in the project's folder of runs
    out: Path | None = None
    resume: bool = False
    progress: Callable[[str, int, int], None] | None = None  # (what, done, total)
    cancelled: threading.Event = field(default_factory=threading.Event)


def options_for(project: Project, **given: Any) -> Options:
    """What is not given comes from the project's settings."""
    settings: dict[str, Any] = project.settings.model_dump(include={"concurrency", "timeout"})
    options = Options(project, **settings | {k: v for k, v in given.items() if v is not None})
    if min(options.trials, options.concurrency) < 1 or not (options.timeout or 0) >= 0:
        raise AgevalError("trials and concurrency must be at least 1, and timeout at least 0.")
    return options


@dataclass(frozen=True)
class Plan:
    """All that a process needs to play cases. It pickles when the target is given as text."""

    target: Any
    project: Project
    working_tree: Path  # the project's real folder, where `project` is at a git ref
    checkout: Checkout | None = None
    timeout: float | None = None
    concurrency: int = 1
    replay: Replay | None = None


@dataclass(frozen=True)
class Description:
    """What is known about a target once it is loaded."""

    manifest: Manifest
    secrets: tuple[str, ...]  # in its environment and settings


class Stage(Protocol):
    """Where attempts execute: this process, worker processes or a cluster."""

    width: int  # how many threads should call `play` at once
    description: Description

    def play(self, case: Case, trial: int) -> Attempt:
        """An attempt that is not yet scored."""
