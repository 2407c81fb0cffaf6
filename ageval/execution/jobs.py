"""What an executor is given, and what it offers."""

import os
import sys
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Protocol

from ageval.core.cases import Case
from ageval.core.diagnostics import Diagnostic
from ageval.core.errors import AgevalError
from ageval.core.records import Attempt, Manifest
from ageval.core.settings import Settings
from ageval.environment.cassette.file import Replay
from ageval.environment.plan import Inventory, World
from ageval.execution.launcher import ForkServer
from ageval.targets.spec import Spec


@dataclass(frozen=True)
class RunOptions:
    """Where attempts are made, how many at once, and for how long."""

    concurrency: int = 1  # in each process
    timeout: float | None = None
    workers: int = 0  # none: in this process
    scheduler: str | None = None  # the address of a Dask cluster
    load_timeout: float | None = None  # of a worker
    ends_with_process: bool = False  # as a command does: no code of the user's runs after it

    @classmethod
    def from_settings(cls, settings: Settings, **given: Any) -> "RunOptions":
        """What is not given comes from the project's settings."""
        usual: dict[str, Any] = {"concurrency": settings.concurrency, "timeout": settings.timeout}
        return cls(**usual | {name: value for name, value in given.items() if value is not None})

    @property
    def has_peers(self) -> bool:
        """Whether several processes make attempts at the same time."""
        return self.workers > 1 or bool(self.scheduler)

    def __post_init__(self) -> None:
        if self.concurrency < 1 or not (self.timeout or 0) >= 0:
            raise AgevalError("concurrency must be at least 1, and timeout at least 0.")
        if self.workers and self.scheduler:
            raise AgevalError("Give --workers or --scheduler, not both. A cluster has its workers.")


@dataclass(frozen=True)
class Plan:
    """All that a process needs to make attempts. It pickles, unless its target is an object."""

    target: Spec | Any
    label: str
    options: RunOptions = RunOptions()
    replay: Replay | None = None
    traced: bool = False  # by LangSmith
    hash_seed: str | None = None  # of a worker process, where it is not to be the origin's
    world: World = field(default_factory=World)


@dataclass(frozen=True)
class Origin:
    """This process as it was before a target was loaded in it: what a worker starts from."""

    cwd: Path = field(default_factory=Path.cwd)
    variables: dict[str, str] = field(default_factory=lambda: dict(os.environ))
    path: list[str] = field(default_factory=lambda: list(sys.path))
    preload: set[str] = field(default_factory=set)  # libraries that the targets have imported
    servers: dict[str, ForkServer] = field(default_factory=dict)  # by hash seed


@dataclass(frozen=True)
class TargetInfo:
    """What is known about a target once it is loaded."""

    manifest: Manifest
    secrets: tuple[str, ...]  # in its environment and settings
    sources: dict[Path, str] = field(default_factory=dict)  # a digest of each file of its code
    libraries: tuple[str, ...] = ()  # that a fork server may import for it
    inventory: Inventory = field(default_factory=Inventory)  # empty unless a case needs it
    # A commit's files that gave way to today's fixture or user → whether other code did too.
    displaced: dict[str, bool] = field(default_factory=dict)


def require_same_code(first: TargetInfo, later: TargetInfo) -> None:
    """The first process may hold more modules, such as those of the checks."""
    if any(first.sources.get(file, code) != code for file, code in later.sources.items()):
        raise AgevalError(
            f"The code of {first.manifest.target} changed during the run, and a new worker "
            "would have mixed two versions. Run again."
        )


@dataclass(frozen=True, slots=True)
class Job:
    """An attempt that is still to be made."""

    case_id: str
    case: Case
    trial: int
    rerun: bool = False
    interceptors: tuple[Callable[[], AbstractContextManager[Any]], ...] = ()


@dataclass(slots=True)
class AttemptResult:
    """An attempt that is not yet scored, with what it brings that no run stores."""

    attempt: Attempt
    recorded: tuple[str, ...] = ()  # lines for the recording
    # The rest is what is new since the process's last attempt.
    files: dict[str, str] = field(default_factory=dict)  # that the target opened, with stamps
    lacked: Sequence[str] = ()  # by a commit's copy, although the working tree has them
    diagnostics: Sequence[Diagnostic] = ()
    cpu: float = 0.0  # the seconds that its process computed meanwhile
    unseen: Sequence[str] = ()  # all that has run there in no attempt: tools, nodes, `A_MODEL`


class Executor(Protocol):
    """Where attempts are made: this process, worker processes or a cluster."""

    width: int  # how many threads should call `play` at once
    description: TargetInfo

    def play(self, job: Job) -> AttemptResult: ...
