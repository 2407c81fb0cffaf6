"""Playing cases in worker processes. Each imports the target by name: graphs do not pickle."""

import itertools
import pickle
import subprocess
import sys
import threading
from collections.abc import Iterator
from concurrent.futures import Future, wait
from contextlib import contextmanager, suppress
from queue import SimpleQueue
from typing import Any

from ageval.cases import Case
from ageval.errors import AgevalError
from ageval.records import Attempt, Failure
from ageval.running.plan import Description, Plan
from ageval.running.player import LONGEST_WAIT, RETRIES
from ageval.running.timeouts import in_background

# The worker sees the modules that this process sees, before it imports anything of ours.
_START = (
    "import sys; sys.path[:] = sys.argv[1:]; del sys.argv[1:]; "
    "from ageval.running.worker import serve; serve()"
)
_GRACE = 5  # seconds for a worker to act on its own time-out, or to tear down


class Died(Exception):
    pass


class _Worker:
    def __init__(self, plan: Plan, path: list[str], variables: dict[str, str]) -> None:
        self._process = subprocess.Popen(
            [sys.executable, "-c", _START, *path],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env=variables,
            start_new_session=True,  # Ctrl-C is ours to handle; closing its input stops it
        )
        self._numbers = itertools.count()
        self._pending: dict[int, Future[Any]] = {}
        self._lock = threading.Lock()
        self.alive = True
        self.heard = 0  # messages from it, its heartbeats too
        self.loaded = self.ask(plan)
        in_background(self._listen)

    def ask(self, request: Any) -> Future[Any]:
        future: Future[Any] = Future()
        with self._lock:
            if self.alive:
                self._pending[number := next(self._numbers)] = future
                self._send((number, request))
            else:
                future.set_exception(Died("its worker had died"))
        return future

    def _send(self, message: Any) -> None:
        assert self._process.stdin
        data = pickle.dumps(message)
        with suppress(OSError, ValueError):  # the listener reports a death
            self._process.stdin.write(data)
            self._process.stdin.flush()

    def _listen(self) -> None:
        assert self._process.stdout
        with self._process.stdout, suppress(EOFError, pickle.UnpicklingError):
            while True:
                number, reply = pickle.load(self._process.stdout)
                self.heard += 1
                if number is not None:
                    future = self._pending.pop(number)
                    failed = isinstance(reply, Exception)
                    future.set_exception(reply) if failed else future.set_result(reply)
        death = Died(f"its worker process died with status {self._process.wait()}")
        with self._lock:
            self.alive = False
            for future in self._pending.values():
                future.set_exception(death)

    @property
    def idle(self) -> bool:
        return not self._pending

    def stop(self, grace: float = _GRACE) -> None:
        self.alive = False
        assert self._process.stdin
        with suppress(OSError):
            self._process.stdin.close()
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(grace)
        self._process.kill()


class Workers:
    """The stage of several processes. One that dies or hangs is replaced."""

    def __init__(self, plan: Plan, count: int, variables: dict[str, str]) -> None:
        self._plan, self._path, self._variables = plan, list(sys.path), variables
        self._workers = [self._start() for _ in range(count)]
        self._replacing = threading.Lock()
        self._closed = False
        self.width = count * plan.concurrency
        self._seats: SimpleQueue[int] = SimpleQueue()
        for seat in range(self.width):
            self._seats.put(seat % count)

    def _start(self) -> _Worker:
        return _Worker(self._plan, self._path, self._variables)

    def wait_until_loaded(self) -> None:
        try:
            descriptions = [worker.loaded.result() for worker in self._workers]
        except Died as error:
            raise AgevalError(f"Loading {self._plan.target} failed: {error}.") from None
        self.description: Description = descriptions[0]

    def play(self, case: Case, trial: int) -> Attempt:
        seat = self._seats.get()
        try:
            return self._play_on(self._living(seat), case, trial)
        except Died as error:
            return Attempt(case.id, "unscored", trial, error=Failure(str(error), kind="other"))
        finally:
            self._seats.put(seat)

    def _living(self, seat: int) -> _Worker:
        with self._replacing:
            if not self._workers[seat].alive and not self._closed:
                self._workers[seat].stop(0)
                self._workers[seat] = self._start()
        self._workers[seat].loaded.result()
        return self._workers[seat]

    def _play_on(self, worker: _Worker, case: Case, trial: int) -> Attempt:
        future, timeout = worker.ask((case, trial)), self._plan.timeout
        if timeout and not _answers_in_time(worker, future, timeout):
            worker.stop(0)
            failure = Failure(f"timed out after {timeout:g} s", kind="timeout")
            return Attempt(case.id, "unscored", trial, error=failure)
        attempt: Attempt = future.result()
        if attempt.error and attempt.error.kind == "timeout" and worker.idle:
            worker.stop()  # whatever hung may still hold a lock or a core
        return attempt

    def close(self) -> None:
        self._closed = True
        wait([in_background(worker.stop)[0] for worker in self._workers])


def _answers_in_time(worker: _Worker, future: Future[Any], timeout: float) -> bool:
    """A worker times attempts out itself, and may be backing off. This is for one that is stuck."""
    if wait([future], timeout).done:
        return True
    for _ in range(int((timeout + LONGEST_WAIT) * RETRIES / _GRACE)):
        heard = worker.heard
        if wait([future], _GRACE).done:
            return True
        if worker.heard == heard:
            break
    return False


@contextmanager
def open_workers(plan: Plan, count: int, variables: dict[str, str]) -> Iterator[Workers]:
    workers = Workers(plan, count, variables)
    try:
        workers.wait_until_loaded()
        yield workers
    finally:
        workers.close()
