"""Playing cases on a Dask cluster. `dask_task` is the other end.

Dask runs a lost task again by itself, which would repeat what its tools did. So each task is tied
to one Dask worker, and an attempt that is lost with that worker is unscored.
"""

import logging
import os
import pickle
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import CancelledError
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from importlib.metadata import version
from pathlib import Path
from typing import Any
from uuid import uuid4

from ageval.core.diagnostics import doubt
from ageval.core.errors import AgevalError, describe_error, import_extra
from ageval.core.records import Failure
from ageval.core.secrets import known_secrets
from ageval.core.values import to_plain
from ageval.execution import dask_task
from ageval.execution.jobs import AttemptResult, Job, Plan, TargetInfo
from ageval.execution.pool import Died, lost, pickled
from ageval.execution.threads import in_background
from ageval.targets.loading import file_digest

PATIENCE = 10  # seconds to wait for the scheduler, and for a worker when it has none
_POLL = 0.25


@dataclass
class _Host:
    """A Dask worker, as one side of a run knows it."""

    address: str
    loading: Any  # a Dask future: the target stays loaded for as long as we hold it
    token: str | None = None  # once it has loaded
    attempts: int = 0  # in flight
    gone: bool = False


class Cluster:
    """The executor of a cluster. A Dask worker that joins, or is restarted, is put to work."""

    description: TargetInfo

    def __init__(self, client: Any, plan: Plan, address: str) -> None:
        self._client, self._plan, self._address = client, plan, address
        self._hosts: dict[str, _Host] = {}
        self._changed = threading.Condition()
        self._failure: AgevalError | None = None
        self._described = False
        in_background(self._watch)

    def wait_until_loaded(self) -> None:
        with self._changed:
            self._wait_for(lambda: self._hosts and all(h.token for h in self._hosts.values()))
            self.width = len(self._hosts) * self._plan.options.concurrency

    def play(self, job: Job) -> AttemptResult:
        with self._changed:
            chosen: _Host = self._wait_for(self._least_busy)
            chosen.attempts += 1
        try:
            task = self._submit(chosen.address, dask_task.play, chosen.token, job)
            played: tuple[AttemptResult, list[str]] | None = self._result(task, chosen)
            if played is None:
                raise Died
        except Died:
            self._forget(chosen)
            self._require_scheduler()
            cause = f"its Dask worker, {chosen.address}, was lost"
            return lost(job.case, job.trial, Failure(cause, kind="other"))
        finally:
            with self._changed:
                chosen.attempts -= 1
                self._changed.notify_all()
        self._note_secrets(played[1])
        return played[0]

    def _require_scheduler(self) -> None:
        """A scheduler's death cancels its tasks, which looks like the loss of their workers."""
        try:
            self._addresses()
        except Exception as error:
            raise self._failure or self._no_scheduler(error) from error

    def _note_secrets(self, secrets: list[str]) -> None:
        with self._changed:
            if new := set(secrets) - set(known := self.description.secrets):
                self.description = replace(self.description, secrets=(*known, *new))

    def _least_busy(self) -> _Host | None:
        most = self._plan.options.concurrency
        free = (each for each in self._hosts.values() if each.token and each.attempts < most)
        return min(free, key=lambda each: each.attempts, default=None)

    def _wait_for(self, found: Callable[[], Any]) -> Any:
        result = self._changed.wait_for(lambda: self._failure or found())
        if self._failure:
            raise self._failure
        return result

    def _submit(self, address: str, *request: Any) -> Any:
        def answer(data: bytes) -> bytes:  # sent by value, so that the scheduler needs no ageval
            from ageval.execution import dask_task

            return dask_task.answer(data)

        data = pickled(request)
        try:
            key = f"ageval-{uuid4().hex}"
            return self._client.submit(answer, data, key=key, workers=[address], retries=0)
        except Exception as error:
            raise self._failure or self._no_scheduler(error) from error

    def _result(self, task: Any, on: _Host) -> Any:
        """Dask would wait for ever for a task whose worker has gone."""
        from distributed import KilledWorker

        settled = threading.Event()
        task.add_done_callback(lambda _: settled.set())
        while not settled.wait(_POLL):
            if on.gone or self._failure:
                raise self._failure or Died
        try:
            result = pickle.loads(task.result(PATIENCE))
        except ImportError as error:
            raise _on(on, f"{error}. Install ageval and the project's needs there.") from error
        except (KilledWorker, CancelledError, TimeoutError, OSError) as error:
            raise Died from error
        if isinstance(result, AgevalError):
            raise _on(on, str(result))
        return result

    def _watch(self) -> None:
        """Follow the cluster's workers until it is closed, or cannot go on."""
        try:
            seen = time.monotonic()
            while not self._failure and time.monotonic() < seen + PATIENCE:
                seen = time.monotonic() if self._follow(self._addresses()) else seen
                time.sleep(_POLL)
            raise AgevalError(
                f"The Dask cluster at {self._address} has had no workers for {PATIENCE} s. "
                f"Start one with `dask worker {self._address}`.{self._resume_advice}"
            )
        except Exception as error:
            self._fail(error if isinstance(error, AgevalError) else self._no_scheduler(error))

    def _addresses(self) -> set[str]:
        client = self._client
        if client.status != "running":
            raise ConnectionError("the connection was closed")
        return set(client.nthreads())

    def _follow(self, addresses: set[str]) -> bool:
        with self._changed:
            known = dict(self._hosts)
        for address in known.keys() - addresses:
            self._forget(known[address])
        cwd = Path(os.path.relpath(Path.cwd(), self._plan.target.working_root.resolve()))
        request = (dask_task.load, self._plan, cwd, version("ageval-diff"))
        new = [_Host(each, self._submit(each, *request)) for each in addresses - known.keys()]
        with self._changed:
            self._hosts |= {each.address: each for each in new}
        for each in new:
            in_background(lambda each=each: self._admit(each))  # type: ignore[misc]
        return bool(addresses)

    def _admit(self, new: _Host) -> None:
        try:
            loaded: dask_task.Loaded = self._result(new.loading, new)
            with self._changed:
                self._check_version(new, loaded)
                new.token = loaded.token
                self._changed.notify_all()
        except Died:
            self._forget(new)
        except Exception as error:
            self._fail(error if isinstance(error, AgevalError) else _on(new, describe_error(error)))

    def _check_version(self, on: _Host, loaded: dask_task.Loaded) -> None:
        """A stale copy on the cluster would pass for the code that is here."""
        manifest = loaded.manifest
        if not self._plan.target.checkout:  # a commit is the same everywhere
            root = self._plan.target.working_root
            ours = {n for n in loaded.sources if not Path(n).is_absolute() or Path(n).is_file()}
            for name in sorted(ours):
                if not (root / name).is_file() or file_digest(root / name) != loaded.sources[name]:
                    raise _on(on, f"Its {name} differs from the one here. Copy the project again.")
            if not ours - {"langgraph.json"}:
                warning = f"The cluster's {manifest.target} could not be compared with yours."
                warning += " Keep its code in the project's folder, or run it with --workers."
                manifest = replace(manifest)
                manifest.report(doubt("cluster_code_unknown", warning))
        if not self._described:
            secrets = known_secrets(to_plain(self._plan.target.settings))
            self.description, self._described = TargetInfo(manifest, secrets), True
        if manifest.source != self.description.manifest.source:
            raise _on(on, "Its code differs from another worker's. Give them all the same.")

    def _forget(self, gone: _Host) -> None:
        with self._changed:
            gone.gone, gone.loading = True, None
            if self._hosts.get(gone.address) is gone:
                del self._hosts[gone.address]
            self._changed.notify_all()

    def _fail(self, failure: AgevalError) -> None:
        with self._changed:
            self._failure = self._failure or failure
            self._changed.notify_all()

    def _no_scheduler(self, error: Exception) -> AgevalError:
        cause = (
            f"The Dask scheduler at {self._address} stopped answering ({describe_error(error)})."
        )
        return AgevalError(cause + self._resume_advice)

    @property
    def _resume_advice(self) -> str:
        return " What has run is kept: repeat the command with --resume." * self._described

    def close(self) -> None:
        self._fail(AgevalError("The run has ended."))


def _on(dask_worker: _Host, problem: str) -> AgevalError:
    return AgevalError(f"On the Dask worker {dask_worker.address}: {problem}")


@contextmanager
def open_cluster(plan: Plan, address: str) -> Iterator[Cluster]:
    distributed = import_extra("distributed", "dask", "--scheduler")
    # We say what went wrong, once. Dask gives each of these loggers a level of its own.
    for name in ("distributed", "distributed.client", "tornado.application"):
        logging.getLogger(name).setLevel(logging.CRITICAL)
    try:
        client = distributed.Client(address, timeout=PATIENCE, set_as_default=False, name="ageval")
    except Exception as error:
        raise AgevalError(
            f"Cannot reach a Dask scheduler at {address} ({describe_error(error)}). "
            "Give the address that `dask scheduler` prints, such as tcp://127.0.0.1:8786."
        ) from error
    try:
        cluster = Cluster(client, plan, address)
        try:
            cluster.wait_until_loaded()
            yield cluster
        finally:
            cluster.close()
    finally:
        with suppress(Exception):  # the scheduler may have gone
            client.close(timeout=2)
