"""The inside of a child process: it loads one target, and runs the jobs that its parent sends.

The parent first sends its `ProcessState`. Each later request is a number and a pickle: of the
`Plan`, and then of batches of jobs. Each reply is that number, a value or an exception, and the
seconds for which the parent need not read on, which are 0 for a request's last reply. A reply with
no number is a heartbeat. Under a limit, the child also asks the parent's budget. The child ends
when its requests do, so it ends with its parent, however that ends.
"""

import atexit
import gc
import io
import itertools
import os
import pickle
import signal
import sys
import tempfile
import threading
import time
import traceback
import warnings
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from queue import SimpleQueue
from typing import Any, NoReturn

from langchain_core.tracers.langchain import wait_for_all_tracers

from ageval.core.ci_commands import guard_standard_streams
from ageval.core.errors import AgevalError, describe_error
from ageval.core.references import user_modules
from ageval.core.stack import call_with_room
from ageval.execution.budget import Question, RemoteBudget
from ageval.execution.jobs import BUDGET_MESSAGE, REPLY_HEADER, Job, Plan
from ageval.execution.launcher import LONGEST_TEARDOWN, ProcessState, take_new_libraries
from ageval.execution.packages import langgraph_version, read_installed_packages
from ageval.execution.signals import interrupt
from ageval.execution.timeouts import in_background, is_timeout_ignored
from ageval.execution.worker import Worker, open_worker
from ageval.targets.checkout.fidelity import (
    enter_checkout,
    installed_copies,
    require_code_from_checkout,
)

_HEARTBEAT_INTERVAL = 0.5  # seconds
_LOADING_INTERVAL = 0.03  # seconds between two looks at what a loading target has imported
_LONGEST_BATCH = 0.05  # seconds
_PIPE_CAPACITY = 50_000 if sys.platform == "linux" else 4096  # bytes, at least
_WRITABLE_FILES = (io.TextIOWrapper, io.BufferedWriter, io.BufferedRandom)


class _ParentChannel:
    """The pipes to the parent: requests come in, and replies and heartbeats go out."""

    def __init__(self, requests: int, replies: int) -> None:
        if sys.platform == "win32":
            from ageval.execution.windows import open_handle

            requests, replies = open_handle(requests), open_handle(replies)
        os.set_inheritable(requests, False)
        os.set_inheritable(replies, False)
        self._input = os.fdopen(requests, "rb")
        self._output = os.fdopen(replies, "wb")
        self._lock = threading.Lock()
        self._unanswered: set[int | None] = set()
        self._module_count = 0
        self._questions = itertools.count()
        self._answers: dict[int, SimpleQueue[Any]] = {}  # by the number of the question
        self._has_ended = False
        self.is_loaded = threading.Event()
        self.requests: SimpleQueue[tuple[int, bytes] | None] = SimpleQueue()

    def receive(self) -> Any:
        return pickle.load(self._input)

    def send(self, number: int | None, reply: Any, pace: float = 0, left: float = 0) -> None:
        """Send a reply. Others of its request follow every `pace` seconds, for `left` seconds."""
        message = pickle.dumps((number, reply))
        pause = min(left, pace * _PIPE_CAPACITY / len(message))  # a full pipe would hold us up
        if not pause:
            self._unanswered.discard(number)
        with self._lock, suppress(OSError):
            self._output.write(REPLY_HEADER.pack(len(message), pause) + message)
            self._output.flush()

    def ask_budget(self, question: Question) -> Any:
        """Return the answer of the command's budget, or None if the parent has gone."""
        number = next(self._questions)
        answer = self._answers[number] = SimpleQueue[Any]()
        self.send(BUDGET_MESSAGE, (number, question))
        return None if self._has_ended else answer.get()

    def send_new_libraries(self) -> None:
        """Tell the parent what has been imported here, so that later children need not."""
        if len(sys.modules) != self._module_count:
            self._module_count = len(sys.modules)
            self.send(None, take_new_libraries())

    def send_heartbeats(self) -> None:
        """Silence tells the parent that this process is frozen, or cannot end an attempt.

        While the target loads, the launchers hear of its libraries, and import them alongside.
        """
        while not self.is_loaded.wait(_LOADING_INTERVAL):
            self.send_new_libraries()
        while True:
            time.sleep(_HEARTBEAT_INTERVAL)
            if not is_timeout_ignored():
                self.send(None, ())

    def listen(self) -> None:
        """Queue the requests. When they end, end this process, even in the middle of an attempt."""
        with suppress(EOFError, pickle.UnpicklingError):
            while True:
                request = self.receive()
                if request[0] == BUDGET_MESSAGE:
                    number, answer = request[1]
                    self._answers.pop(number).put(answer)
                    continue
                self._unanswered.add(request[0])
                self.requests.put(request)
        self._has_ended = True
        for waiting in tuple(self._answers.values()):
            waiting.put(None)
        if self._unanswered:
            if sys.platform == "win32":
                signal.raise_signal(signal.SIGINT)
            else:
                signal.pthread_kill(threading.main_thread().ident or 0, signal.SIGINT)
            # If the requests ended at the same moment, the signal would interrupt the teardown.
            time.sleep(1)
        self.requests.put(None)
        time.sleep(LONGEST_TEARDOWN)
        _exit()


def warm_up() -> None:
    """Do once, in a launcher, what each of its children would otherwise do for itself."""
    read_installed_packages()
    with suppress(OSError, ValueError, LookupError):  # a child will meet the same error, and say so
        installed_copies()
    langgraph_version()
    take_new_libraries()
    user_modules()
    sys.path_importer_cache.clear()  # or each child would copy its memory, only to free it


def main(requests: int, replies: int) -> NoReturn:
    """Serve the parent at the other end of two pipes, and then exit."""
    channel = _ParentChannel(requests, replies)
    try:
        _adopt(channel.receive())
    except (EOFError, pickle.UnpicklingError):  # the parent was stopped as this process started
        _exit()
    try:
        signal.signal(signal.SIGINT, interrupt)
        in_background(channel.send_heartbeats)
        in_background(channel.listen)
        call_with_room(partial(_serve, channel))
    finally:
        signal.signal(signal.SIGINT, signal.SIG_IGN)
        atexit._run_exitfuncs()
        _flush_open_files()
        _exit()


def _adopt(state: ProcessState) -> None:
    """Make this process as if the parent had just started it, although a launcher may have."""
    os.chdir(state.cwd)
    os.environ.clear()
    os.environ.update(state.variables)
    if sys.platform != "win32":
        time.tzset()
    tempfile.tempdir = None
    sys.path[:] = state.path
    sys.path_importer_cache.clear()
    # Or python-dotenv would take this for an interactive session, and look elsewhere for `.env`.
    sys.modules["__main__"].__file__ = __file__
    for descriptor, name in enumerate(("stdin", "stdout", "stderr")):
        _reopen_stream(descriptor, name)
    guard_standard_streams()
    gc.set_threshold(10_000, 50)  # or the target's modules are searched for cycles over and over
    gc.enable()


def _reopen_stream(descriptor: int, name: str) -> None:
    """Open a standard stream anew. Output is not buffered, so a death loses none of it."""
    old = getattr(sys, name)
    if old is None:  # the parent's was closed
        return
    binary = open(descriptor, "rb" if name == "stdin" else "wb", closefd=False)  # noqa: SIM115
    errors = old.errors if name == "stdin" else "backslashreplace"
    stream = io.TextIOWrapper(binary, old.encoding, errors, write_through=True)
    setattr(sys, name, stream)
    setattr(sys, f"__{name}__", stream)


def _flush_open_files() -> None:
    """Write out what the target has left in its files' buffers, as Python's own exit would."""
    for candidate in gc.get_objects():
        if type(candidate) in _WRITABLE_FILES:
            with suppress(OSError, ValueError):  # it is closed
                candidate.flush()


def _exit() -> NoReturn:
    """Exit at once, with the processes that the target started. Its threads may never end."""
    if sys.platform != "win32" and os.getpgrp() == os.getpid():
        os.killpg(os.getpid(), signal.SIGKILL)
    os._exit(0)


def _serve(channel: _ParentChannel) -> None:
    """Load the target, run jobs until the requests end, and tear the target down."""
    request = channel.requests.get()
    if request is None:
        return
    number, data = request
    try:
        plan: Plan = _unpickle(data)
        spec = plan.target
        if not plan.shows_warnings:
            warnings.showwarning = lambda *_, **__: None  # a filter would change what is raised
        if spec.checkout:
            enter_checkout(spec.checkout)
        account = RemoteBudget(channel.ask_budget) if plan.is_limited else None
        with open_worker(plan, account, owns_process=True) as worker:
            sources = worker.target_info.sources
            # A name's settings come from the copy, and may be all that there is to compare.
            if spec.checkout and spec.settings.graph and (sources or not spec.is_named_in_settings):
                require_code_from_checkout(spec.checkout, spec.text, sources)
            channel.is_loaded.set()
            channel.send_new_libraries()
            channel.send(number, worker.target_info)
            for request in iter(channel.requests.get, None):
                if worker.width == 1:  # on the thread that imported the target
                    _run_batch(channel, worker, *request)
                else:
                    in_background(partial(_run_batch, channel, worker, *request))
        if plan.traced:
            wait_for_all_tracers()
    except Exception as error:
        channel.send(number, _portable(error))


def _run_batch(channel: _ParentChannel, worker: Worker, number: int, data: bytes) -> None:
    """Run the jobs of a batch in order, for as long as that is safe, and send each result."""
    try:
        jobs: Sequence[Job] = _unpickle(data)
        began = time.perf_counter()
        for done, job in enumerate(jobs, 1):
            result = worker.run_attempt(job)
            seconds = time.perf_counter() - began
            pace = seconds / done
            left = min(pace * (len(jobs) - done), _LONGEST_BATCH - seconds)
            channel.send_new_libraries()
            if left <= 0 or result.must_be_stored_first:
                channel.send(number, result)
                return
            channel.send(number, result, pace, left)
    except Exception as error:
        channel.send(number, _portable(error))
    except KeyboardInterrupt:  # the target may have raised it, which stops the whole run
        channel.send(number, KeyboardInterrupt())
        channel.requests.put(None)
        if threading.current_thread() is threading.main_thread():
            raise


def _unpickle(data: bytes) -> Any:
    try:
        return pickle.loads(data)
    except Exception as error:
        raise AgevalError(
            f"A worker cannot read a case ({describe_error(error)}). Use plain data in it, or from "
            "Python give the target itself instead of its name."
        ) from error


def _portable(error: Exception) -> Exception:
    """Return an error that the parent can unpickle, whatever the class of this one."""
    if isinstance(error, AgevalError):
        return AgevalError(str(error), error.code)
    return RuntimeError("In a worker process:\n" + "".join(traceback.format_exception(error)))
