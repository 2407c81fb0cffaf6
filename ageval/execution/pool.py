"""Playing cases in worker processes. Each imports the target by name: graphs do not pickle."""

import itertools
import os
import pickle
import signal
import subprocess
import sys
import threading
from collections.abc import Iterator
from concurrent.futures import Future, wait
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import replace
from queue import SimpleQueue
from typing import Any

from ageval.core.cases import Case
from ageval.core.errors import AgevalError, describe_error
from ageval.core.records import Attempt, Failure
from ageval.execution.jobs import AttemptResult, Job, Origin, Plan, TargetInfo, require_same_code
from ageval.execution.launcher import CAN_FORK, Forked, ForkServer
from ageval.execution.threads import in_background

# The worker sees the modules that this process sees, before it imports anything of ours.
_START = (
    "import sys; sys.path[:] = sys.argv[1:]; del sys.argv[1:]; "
    "from ageval.execution.child import serve; serve()"
)
_SILENCE = 3  # seconds without a heartbeat, after a time-out, that mean a worker is stuck
_TEARDOWN = 5  # seconds
_TEARDOWN_HOOK = 30  # seconds, where a hook may have a service to wait for


class Died(Exception):
    """A process was lost, with its attempts in flight."""


def _new_process(origin: Origin, hash_seed: str | None) -> "subprocess.Popen[bytes] | Forked":
    """One that is given a seed is one of many, so it is forked where that can be done."""
    variables = origin.variables | ({"PYTHONHASHSEED": hash_seed} if hash_seed else {})
    if hash_seed and CAN_FORK:
        if hash_seed not in origin.servers:
            origin.servers[hash_seed] = ForkServer(origin.path, variables)
        return origin.servers[hash_seed].fork(origin.cwd, tuple(sorted(origin.preload)))
    return subprocess.Popen(
        [sys.executable, "-c", _START, *origin.path],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        cwd=origin.cwd,
        env=variables,
        start_new_session=True,  # Ctrl-C is ours to handle; closing its input stops it
    )


class _Worker:
    """One worker process, from this end. `process_main` is the other."""

    def __init__(self, plan: Plan, origin: Origin) -> None:
        self._process = _new_process(origin, plan.hash_seed)
        has_hook = plan.target.settings.teardown or plan.world.fixture
        self._teardown = _TEARDOWN_HOOK if has_hook else _TEARDOWN
        self._numbers = itertools.count()
        self._pending: dict[int, Future[Any]] = {}
        self._lock = threading.Lock()
        self._death: Died | None = None
        self.fit = True  # for more attempts
        self.attempts = 0  # in flight
        self.heard = 0  # messages from it, its heartbeats too
        self.ended = in_background(self._listen)
        self.loaded = self.ask(plan)

    def ask(self, request: Any) -> Future[Any]:
        assert self._process.stdin
        future: Future[Any] = Future()
        data = pickled(request)
        with self._lock:
            if self._death:
                future.set_exception(self._death)
                return future
            self._pending[number := next(self._numbers)] = future
        with suppress(OSError, ValueError):  # the listener reports a death
            self._process.stdin.write(pickle.dumps((number, data)))
            self._process.stdin.flush()
        return future

    def _listen(self) -> None:
        assert self._process.stdout
        with self._process.stdout, suppress(Exception):  # at its end, or at half a message
            while True:
                number, reply = pickle.load(self._process.stdout)
                self.heard += 1
                if number is not None:
                    future = self._pending.pop(number)
                    failed = isinstance(reply, Exception)
                    future.set_exception(reply) if failed else future.set_result(reply)
        self.kill()
        self._close_input()
        with self._lock:
            self._death = Died(f"its worker process died with status {self._process.wait()}")
        for future in self._pending.values():
            future.set_exception(self._death)

    def _close_input(self) -> None:
        assert self._process.stdin
        with suppress(OSError):
            self._process.stdin.close()

    def stop(self) -> None:
        """Let the target tear down first."""
        in_background(self._close_input)  # a write to a frozen worker may be in the way
        try:
            wait([self.ended], self._teardown)
        finally:
            self.kill()
        wait([self.ended], 1)

    def kill(self) -> None:
        """With the processes that the target started."""
        self.fit = False
        if self._process.returncode is None:  # or its id may be another's by now
            with suppress(OSError):
                if sys.platform == "win32":
                    self._process.kill()
                else:
                    os.killpg(self._process.pid, signal.SIGKILL)


def pickled(request: Any) -> bytes:
    try:
        return pickle.dumps(request)
    except Exception as error:
        raise AgevalError(
            f"A case cannot be sent to another process ({describe_error(error)}). Use plain data in it."
        ) from error


def lost(case: Case, trial: int, failure: Failure) -> AttemptResult:
    return AttemptResult(Attempt(case.id, "unscored", trial, error=failure))


class Workers:
    """The executor of several processes. One that dies or hangs is replaced."""

    description: TargetInfo

    def __init__(self, plan: Plan, count: int, origin: Origin) -> None:
        self._plan, self._origin = plan, origin
        self._started: list[_Worker] = []
        self._workers = [self._start() for _ in range(count)]
        self._lock = threading.Lock()
        self._closed = False
        self.width = count * plan.options.concurrency
        self._seats: SimpleQueue[int] = SimpleQueue()
        for seat in range(self.width):
            self._seats.put(seat % count)

    def _start(self) -> _Worker:
        worker = _Worker(self._plan, self._origin)
        self._started = [each for each in self._started if not each.ended.done()] + [worker]
        return worker

    def wait_until_loaded(self) -> None:
        seconds = self._plan.options.load_timeout
        if wait([worker.loaded for worker in self._workers], seconds).not_done:
            for worker in self._workers:
                worker.kill()
            raise AgevalError(f"Loading {self._plan.label} took over {seconds:g} s.")
        try:
            descriptions = [worker.loaded.result() for worker in self._workers]
        except Died as error:
            raise AgevalError(f"Loading {self._plan.label} failed: {error}.") from None
        self.description = descriptions[0]

    def play(self, job: Job) -> AttemptResult:
        try:
            with self._free_worker() as worker:
                return self._play_on(worker, job)
        except Died as error:
            return lost(job.case, job.trial, Failure(str(error), kind="other"))

    @contextmanager
    def _free_worker(self) -> Iterator[_Worker]:
        seat = self._seats.get()
        with self._lock:
            if not (self._workers[seat].fit or self._closed):
                self._workers[seat] = self._start()
            worker = self._workers[seat]
            worker.attempts += 1
        try:
            yield worker
        finally:
            with self._lock:
                worker.attempts -= 1
                retired = not (worker.fit or worker.attempts)
            if retired:
                worker.stop()
            self._seats.put(seat)

    def _play_on(self, worker: _Worker, job: Job) -> AttemptResult:
        require_same_code(self.description, worker.loaded.result())
        with self._lock:  # each worker's set-up may have made a token of its own
            if new := {*worker.loaded.result().secrets} - {*(known := self.description.secrets)}:
                self.description = replace(self.description, secrets=(*known, *new))
        future, timeout = worker.ask((job,)), self._plan.options.timeout
        if timeout and _is_stuck(worker, future, timeout):
            worker.kill()
            return lost(
                job.case, job.trial, Failure(f"timed out after {timeout:g} s", kind="timeout")
            )
        played: AttemptResult = future.result()
        if played.attempt.error and played.attempt.error.kind == "timeout":
            worker.fit = False  # whatever hung may still hold a lock or a core
        return played

    def close(self) -> None:
        with self._lock:
            self._closed = True
        try:
            wait([in_background(worker.stop) for worker in self._started])
        finally:  # a second Ctrl-C
            for worker in self._started:
                worker.kill()


def _is_stuck(worker: _Worker, future: Future[Any], timeout: float) -> bool:
    """A worker times attempts out itself, and may be backing off. It falls silent if it cannot."""
    wait([future], min(timeout, threading.TIMEOUT_MAX))
    while not future.done():
        heard = worker.heard
        if not wait([future], _SILENCE).done and worker.heard == heard:
            return True
    return False


@contextmanager
def open_workers(plan: Plan, count: int, origin: Origin) -> Iterator[Workers]:
    workers = Workers(plan, count, origin)
    checkout = plan.target.checkout
    try:
        with checkout.in_errors() if checkout else nullcontext():
            workers.wait_until_loaded()
        yield workers
    finally:
        workers.close()
