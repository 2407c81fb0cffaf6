"""The inside of a worker process: it plays the cases that arrive on its standard input."""

import atexit
import os
import pickle
import signal
import sys
import threading
import time
from contextlib import suppress
from functools import partial
from queue import SimpleQueue
from typing import Any

from ageval.core.ci_commands import guard_standard_streams
from ageval.core.errors import AgevalError, describe_error
from ageval.execution.signals import interrupt
from ageval.execution.threads import in_background
from ageval.execution.timeouts import alarm_is_ignored
from ageval.execution.worker import Worker, open_worker
from ageval.targets.checkout.fidelity import enter, require_version


class _Channel:
    """The pipes to the parent: requests come in, and replies and heartbeats go out."""

    def __init__(self) -> None:
        # The target may print, or read its input: move the channel out of its way.
        self._input, self._output = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
        os.dup2(2, 1)
        os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
        self._lock = threading.Lock()
        self.requests: SimpleQueue[Any] = SimpleQueue()
        self._unanswered: set[int | None] = set()

    def send(self, number: int | None, reply: Any) -> None:
        self._unanswered.discard(number)
        with self._lock, suppress(OSError):
            self._output.write(pickle.dumps((number, reply)))
            self._output.flush()

    def beat(self) -> None:
        """Silence tells the parent that this process is frozen, or cannot end an attempt."""
        while True:
            time.sleep(0.5)
            if not alarm_is_ignored():
                self.send(None, None)

    def listen(self) -> None:
        """When the parent has finished or gone, so does this process, even in mid-attempt."""
        with suppress(EOFError, pickle.UnpicklingError):
            while True:
                request = pickle.load(self._input)
                self._unanswered.add(request[0])
                self.requests.put(request)
        # A signal that arrives together with the end of the requests would interrupt the teardown.
        if self._unanswered:
            if sys.platform == "win32":
                signal.raise_signal(signal.SIGINT)
            else:
                signal.pthread_kill(threading.main_thread().ident or 0, signal.SIGINT)
            time.sleep(1)
        self.requests.put(None)
        time.sleep(30)
        _exit()


def _exit() -> None:
    """An abandoned attempt's threads would keep this process alive, and its children outlive it."""
    if sys.platform != "win32" and os.getpgrp() == os.getpid():
        os.killpg(os.getpid(), signal.SIGKILL)
    os._exit(0)


def serve() -> None:
    # Or python-dotenv would take this for an interactive session, and look elsewhere for `.env`.
    sys.modules["__main__"].__file__ = __file__
    channel = _Channel()
    guard_standard_streams()
    sys.stdout = sys.stderr  # which is not buffered, so a death loses nothing that was printed
    signal.signal(signal.SIGINT, interrupt)
    in_background(channel.beat)
    in_background(channel.listen)
    try:
        _load_and_play(channel)
    finally:
        signal.signal(signal.SIGINT, signal.SIG_IGN)
        atexit._run_exitfuncs()
        sys.stderr.flush()
        _exit()


def _load_and_play(channel: _Channel) -> None:
    number, data = channel.requests.get()
    try:
        plan = pickle.loads(data)
        spec = plan.target
        if spec.checkout:
            enter(spec.checkout)
        with open_worker(plan) as local:
            sources = local.description.sources
            # A name's settings come from the copy, and may be all that there is to compare.
            if spec.checkout and spec.settings.graph and (sources or not spec.declared):
                require_version(spec.checkout, spec.text, sources)
            channel.send(number, local.description)
            for request in iter(channel.requests.get, None):
                answer = partial(_answer, channel, local, *request)
                answer() if local.width == 1 else in_background(answer)
    except Exception as error:
        channel.send(number, _portable(error))


def _answer(channel: _Channel, local: Worker, number: int, data: bytes) -> None:
    try:
        channel.send(number, local.play(*_unpickled(data)))
    except Exception as error:
        channel.send(number, _portable(error))
    except KeyboardInterrupt:
        channel.requests.put(None)  # the target may have raised it, on a thread


def _unpickled(data: bytes) -> Any:
    try:
        return pickle.loads(data)
    except Exception as error:
        raise AgevalError(
            f"A worker cannot read a case ({describe_error(error)}). Use plain data in it."
        ) from error


def _portable(error: Exception) -> Exception:
    return (
        AgevalError(str(error))
        if isinstance(error, AgevalError)
        else RuntimeError(describe_error(error))
    )
