"""The executor of a Dask cluster.

Each Dask worker holds one side of one run in a `ChildPool` of one child. So each run imports the
code as it is now, and a target that crashes or hangs leaves the Dask worker standing.

Dask runs a lost task again by itself, which would repeat what its tools did. So each task is tied
to one Dask worker, and an attempt that is lost with that worker is unscored.

Under a limit, the workers' questions to the command's budget travel through the scheduler's queues.
"""

import asyncio
import json
import logging
import pickle
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import CancelledError
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import dataclass, replace
from functools import cache, partial
from importlib import import_module
from importlib.metadata import version
from pathlib import Path
from typing import Any
from uuid import uuid4

from ageval.core.diagnostics import doubt
from ageval.core.errors import AgevalError, describe_error, import_extra
from ageval.core.records import Failure, Manifest, encode_attempt
from ageval.core.relative_paths import relative_path
from ageval.core.secrets import known_secrets
from ageval.core.values import to_plain
from ageval.execution.budget import Question
from ageval.execution.jobs import AttemptResult, Job, Plan, TargetInfo
from ageval.execution.launcher import ProcessState
from ageval.execution.pool import AskBudget, ChildPool, WorkerDied, open_pool, pickle_request
from ageval.execution.timeouts import in_background
from ageval.targets.checkout.checkout import checkout
from ageval.targets.loading import source_digest

CLUSTER_TIMEOUT = 10  # seconds to wait for the scheduler, and for a worker when it has none
_POLL_INTERVAL = 0.25  # seconds
_LONGEST_ANSWER = 60  # seconds to wait for the command's budget


@dataclass(frozen=True)
class _LoadedTarget:
    """A Dask worker's answer when it has loaded the target."""

    token: str  # known to that process alone, so that no other repeats its attempts
    manifest: Manifest
    sources: dict[str, str]  # path from the project's folder → digest


@dataclass
class _DaskWorker:
    """A Dask worker, as one side of a run knows it."""

    address: str
    loading: Any  # a Dask future: the target stays loaded for as long as we hold it
    token: str | None = None  # once it has loaded
    attempts: int = 0  # in flight
    is_gone: bool = False

    def error(self, problem: str) -> AgevalError:
        return AgevalError(f"On the Dask worker {self.address}: {problem}")


class DaskCluster:
    """An executor that runs jobs on Dask workers, and uses one that joins or is restarted too."""

    width: int
    target_info: TargetInfo

    def __init__(self, client: Any, plan: Plan, address: str, ask_budget: AskBudget) -> None:
        self._client = client
        self._plan = plan
        self._address = address
        self._workers: dict[str, _DaskWorker] = {}
        self._changed = threading.Condition()
        self._failure: AgevalError | None = None
        self._has_loaded = False
        self._questions = f"ageval-{uuid4().hex}"  # the name of a queue
        if ask_budget:
            in_background(partial(self._answer_questions, ask_budget))
        in_background(self._watch_workers)

    def wait_until_loaded(self) -> None:
        def all_have_loaded() -> bool:
            return bool(self._workers) and all(worker.token for worker in self._workers.values())

        with self._changed:
            self._wait_for(all_have_loaded)
            self.width = len(self._workers) * self._plan.options.concurrency

    def run_batch(self, jobs: Sequence[Job]) -> Iterator[AttemptResult]:
        yield self._run(jobs[0])

    def close(self) -> None:
        self._fail(AgevalError("The run has ended."))

    def _run(self, job: Job) -> AttemptResult:
        with self._changed:
            worker: _DaskWorker = self._wait_for(self._least_busy_worker)
            worker.attempts += 1
        try:
            task = self._submit(worker.address, _run_job, worker.token, job)
            answer: tuple[AttemptResult, list[str]] | None = self._result(task, worker)
            if answer is None:
                raise WorkerDied
        except WorkerDied:
            self._forget(worker)
            self._require_scheduler()
            message = f"its Dask worker, {worker.address}, was lost"
            return AttemptResult.lost(job, Failure(message, kind="other"))
        finally:
            with self._changed:
                worker.attempts -= 1
                self._changed.notify_all()
        result, secrets = answer
        self._learn_secrets(secrets)
        return result

    def _require_scheduler(self) -> None:
        """Raise if the scheduler has died, which cancels its tasks as if their workers had."""
        try:
            self._worker_addresses()
        except Exception as error:
            raise self._failure or self._scheduler_error(error) from error

    def _learn_secrets(self, secrets: list[str]) -> None:
        with self._changed:
            known = self.target_info.secrets
            if new := set(secrets).difference(known):
                self.target_info = replace(self.target_info, secrets=(*known, *new))

    def _least_busy_worker(self) -> _DaskWorker | None:
        limit = self._plan.options.concurrency
        loaded = [worker for worker in self._workers.values() if worker.token]
        free = [worker for worker in loaded if worker.attempts < limit]
        return min(free, key=lambda worker: worker.attempts, default=None)

    def _wait_for(self, find: Callable[[], Any]) -> Any:
        """Return the function's result once it is true, or raise once the cluster has failed."""
        found = self._changed.wait_for(lambda: self._failure or find())
        if self._failure:
            raise self._failure
        return found

    def _submit(self, address: str, function: Callable[..., Any], *arguments: Any) -> Any:
        """Have one Dask worker call a function of this module, and return the Dask future."""
        module = __name__

        def task(request: bytes) -> Any:  # sent by value, so that the scheduler needs no ageval
            return import_module(module).answer_request(request)

        request = pickle_request((function, *arguments))
        key = f"ageval-{uuid4().hex}"
        try:
            return self._client.submit(task, request, key=key, workers=[address], retries=0)
        except Exception as error:
            raise self._failure or self._scheduler_error(error) from error

    def _result(self, task: Any, worker: _DaskWorker) -> Any:
        """Return a task's result. Dask itself would wait for ever if the worker had gone."""
        from distributed import KilledWorker

        done = threading.Event()
        task.add_done_callback(lambda _: done.set())
        while not done.wait(_POLL_INTERVAL):
            if self._failure:
                raise self._failure
            if worker.is_gone:
                raise WorkerDied
        try:
            result = pickle.loads(task.result(CLUSTER_TIMEOUT))
        except ImportError as error:
            raise worker.error(f"{error}. Install ageval and the project's needs there.") from error
        except (KilledWorker, CancelledError, TimeoutError, OSError) as error:
            raise WorkerDied from error
        if isinstance(result, AgevalError):
            raise worker.error(str(result))
        return result

    def _answer_questions(self, ask_budget: Callable[[Question], Any]) -> None:
        """Pass the workers' questions to the budget, and its answers back, until the run ends."""
        try:
            questions = _open_queue(self._questions, self._client)
            open_answers = cache(partial(_open_queue, client=self._client))
            while not self._failure:
                with suppress(asyncio.TimeoutError):
                    reply_to, question = pickle.loads(questions.get(_POLL_INTERVAL))
                    open_answers(reply_to).put(pickle.dumps(ask_budget(question)))
        except Exception as error:
            self._fail(self._scheduler_error(error))

    def _watch_workers(self) -> None:
        """Follow the cluster's workers until it is closed, or cannot go on."""
        try:
            last_seen = time.monotonic()
            while not self._failure and time.monotonic() < last_seen + CLUSTER_TIMEOUT:
                addresses = self._worker_addresses()
                self._update_workers(addresses)
                if addresses:
                    last_seen = time.monotonic()
                time.sleep(_POLL_INTERVAL)
            raise AgevalError(
                f"The Dask cluster at {self._address} has had no workers for {CLUSTER_TIMEOUT} s. "
                f"Start one with `dask worker {self._address}`.{self._resume_advice()}"
            )
        except AgevalError as error:
            self._fail(error)
        except Exception as error:
            self._fail(self._scheduler_error(error))

    def _worker_addresses(self) -> set[str]:
        if self._client.status != "running":
            raise ConnectionError("the connection was closed")
        return set(self._client.nthreads())

    def _update_workers(self, addresses: set[str]) -> None:
        """Forget the workers that have gone, and have the new ones load the target."""
        with self._changed:
            known = dict(self._workers)
        for address in known.keys() - addresses:
            self._forget(known[address])
        cwd = Path(relative_path(Path.cwd(), self._plan.target.working_root.resolve()))
        arguments = (self._plan, cwd, version("ageval-diff"), self._questions)
        joined = [
            _DaskWorker(address, self._submit(address, _load_target, *arguments))
            for address in addresses - known.keys()
        ]
        with self._changed:
            self._workers.update({worker.address: worker for worker in joined})
        for worker in joined:
            in_background(partial(self._admit, worker))

    def _admit(self, worker: _DaskWorker) -> None:
        """Let a worker take jobs, once it has loaded the right code."""
        try:
            loaded: _LoadedTarget = self._result(worker.loading, worker)
            with self._changed:
                self._check_code(worker, loaded)
                worker.token = loaded.token
                self._changed.notify_all()
        except WorkerDied:
            self._forget(worker)
        except AgevalError as error:
            self._fail(error)
        except Exception as error:
            self._fail(worker.error(describe_error(error)))

    def _check_code(self, worker: _DaskWorker, loaded: _LoadedTarget) -> None:
        """Raise if a worker has a stale copy, which would pass for the code that is here."""
        manifest = loaded.manifest
        is_commit = bool(self._plan.target.checkout)  # which is the same everywhere
        if not is_commit and not self._compare_sources(worker, loaded) - {"langgraph.json"}:
            text = (
                f"The cluster's {manifest.target} could not be compared with yours. "
                "Keep its code in the project's folder, or run it with --workers."
            )
            manifest = replace(manifest)
            manifest.report(doubt("cluster_code_unknown", text))
        if not self._has_loaded:
            secrets = known_secrets(to_plain(self._plan.target.settings))
            self.target_info = TargetInfo(manifest, secrets)
            self._has_loaded = True
        if manifest.source != self.target_info.manifest.source:
            raise worker.error("Its code differs from another worker's. Give them all the same.")

    def _compare_sources(self, worker: _DaskWorker, loaded: _LoadedTarget) -> set[str]:
        """Return the names of the files that could be compared, or raise if one differs."""
        compared = set()
        for name, digest in sorted(loaded.sources.items()):
            file = self._plan.target.working_root / name
            if Path(name).is_absolute() and not file.is_file():
                continue
            if not file.is_file() or source_digest(file) != digest:
                raise worker.error(f"Its {name} differs from the one here. Copy the project again.")
            compared.add(name)
        return compared

    def _forget(self, worker: _DaskWorker) -> None:
        with self._changed:
            worker.is_gone = True
            worker.loading = None
            if self._workers.get(worker.address) is worker:
                del self._workers[worker.address]
            self._changed.notify_all()

    def _fail(self, failure: AgevalError) -> None:
        with self._changed:
            self._failure = self._failure or failure
            self._changed.notify_all()

    def _scheduler_error(self, error: Exception) -> AgevalError:
        return AgevalError(
            f"The Dask scheduler at {self._address} stopped answering ({describe_error(error)})."
            + self._resume_advice()
        )

    def _resume_advice(self) -> str:
        if not self._has_loaded:
            return ""
        return " What has run is kept: repeat the command with --resume."


@contextmanager
def open_cluster(plan: Plan, address: str, ask_budget: AskBudget = None) -> Iterator[DaskCluster]:
    """Load a named target on every worker of the Dask scheduler at an address."""
    distributed = import_extra("distributed", "dask", "--scheduler")
    # We say what went wrong, once. Dask gives each of these loggers a level of its own.
    for name in ("distributed", "distributed.client", "tornado.application"):
        logging.getLogger(name).setLevel(logging.CRITICAL)
    try:
        client = distributed.Client(
            address, timeout=CLUSTER_TIMEOUT, set_as_default=False, name="ageval"
        )
    except Exception as error:
        raise AgevalError(
            f"Cannot reach a Dask scheduler at {address} ({describe_error(error)}). "
            "Give the address that `dask scheduler` prints, such as tcp://127.0.0.1:8786."
        ) from error
    try:
        with closing(DaskCluster(client, plan, address, ask_budget)) as cluster:
            cluster.wait_until_loaded()
            yield cluster
    finally:
        with suppress(Exception):  # the scheduler may have gone
            client.close(timeout=2)


def _open_queue(name: str, client: Any) -> Any:
    from distributed import Queue

    return Queue(name, client)  # type: ignore[no-untyped-call]


# The rest runs on a Dask worker.

_open_pools: dict[str, ChildPool] = {}  # by token


def answer_request(request: bytes) -> bytes:
    """Call the function that a request names, and return its result or its `AgevalError`.

    Both are pickled, since Dask would look inside plain arguments for keys of its own.
    """
    from distributed import secede

    # The task only waits, and need not hold one of the Dask worker's threads.
    secede()  # type: ignore[no-untyped-call]
    try:
        function, *arguments = pickle.loads(request)
        return pickle.dumps(function(*arguments))
    except AgevalError as error:
        return pickle.dumps(AgevalError(str(error)))


def _load_target(plan: Plan, cwd: Path, client_version: str, questions: str) -> _LoadedTarget:
    """Load the target in a child. `cwd` is relative to the project's folder."""
    from distributed import get_worker

    own_version = version("ageval-diff")
    if own_version != client_version:
        raise AgevalError(
            f"It has ageval {own_version}, and this is {client_version}. Install the same there."
        )
    root = plan.target.working_root if plan.target.working_root.is_dir() else Path.cwd()
    if not (root / cwd).is_dir():
        raise AgevalError(f"It has no folder {root / cwd}. Copy the project there.")
    with ExitStack() as stack:
        copy = plan.target.checkout
        if copy:  # the commit is checked out again, from this machine's clone
            own_copy = stack.enter_context(checkout(copy.commit, root, copy.overrides))
            copy = own_copy.with_adapter(copy.adapter)
        plan = replace(plan, target=replace(plan.target, working_root=root, checkout=copy))
        ask_budget = _BudgetQueues(questions).ask if plan.is_limited else None
        pool = stack.enter_context(open_pool(plan, ProcessState(root / cwd), ask_budget))
        info = pool.target_info
        loaded = _LoadedTarget(uuid4().hex, info.manifest, _relative_sources(info, root))
        _open_pools[loaded.token] = pool
        stack.callback(_open_pools.pop, loaded.token)
        dask_worker = get_worker()
        resources = stack.pop_all()
    task_key = dask_worker.get_current_task()
    in_background(lambda: _close_when_released(task_key, dask_worker.state.tasks, resources))
    return loaded


class _BudgetQueues:
    """A Dask worker's line to the command's budget."""

    def __init__(self, questions: str) -> None:
        from distributed import get_client

        client = get_client()
        self._questions = _open_queue(questions, client)
        self._answers = _open_queue(f"{questions}-{uuid4().hex}", client)
        self._lock = threading.Lock()

    def ask(self, question: Question) -> Any:
        """Return the budget's answer. If none comes, raise, which ends the child that asked."""
        with self._lock:
            self._questions.put(pickle.dumps((self._answers.name, question)))
            try:
                return pickle.loads(self._answers.get(_LONGEST_ANSWER))
            except Exception:  # a late answer must not be taken for that of the next question
                self._answers = _open_queue(uuid4().hex, self._answers.client)
                raise


def _relative_sources(info: TargetInfo, root: Path) -> dict[str, str]:
    """Return the digests of the target's files, by their paths from the project's folder."""
    root = root.resolve()
    digests = {file.resolve(): digest for file, digest in info.sources.items()}
    declaration = root / "langgraph.json"
    if declaration.is_file():
        digests[declaration] = source_digest(declaration)
    sources = {}
    for file, digest in digests.items():
        name = file.relative_to(root) if file.is_relative_to(root) else file
        sources[name.as_posix()] = digest
    return sources


def _close_when_released(task_key: Any, tasks: dict[Any, Any], resources: ExitStack) -> None:
    """Unload the target once Dask forgets its task, as it does however the client ends."""
    with resources:
        while task_key in tasks:
            time.sleep(_POLL_INTERVAL)


def _run_job(token: str, job: Job) -> tuple[AttemptResult, list[str]] | None:
    """Return a job's result, and those of this machine's secrets that must be redacted from it.

    Return None if Dask has run a lost task again, in a restarted worker.
    """
    pool = _open_pools.get(token)
    if pool is None:
        return None
    (result,) = pool.run_batch([job])
    line = encode_attempt(result.attempt).decode()
    leaked = []
    for secret in pool.target_info.secrets:
        as_in_json = json.dumps(secret, ensure_ascii=False)[1:-1]
        if as_in_json in line:
            leaked.append(secret)
    return result, leaked
