"""The inside of a worker process: it plays the cases that arrive on its standard input."""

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

from ageval.errors import AgevalError, describe
from ageval.running.player import Player, open_player
from ageval.running.timeouts import in_background
from ageval.targets.redirect import import_from


class _Channel:
    def __init__(self) -> None:
        # The target may print, or read its input: move the channel out of its way.
        self._input, self._output = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
        os.dup2(2, 1)
        os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
        self._lock = threading.Lock()
        self.requests: SimpleQueue[Any] = SimpleQueue()

    def send(self, number: int | None, reply: Any) -> None:
        with self._lock, suppress(OSError):
            self._output.write(pickle.dumps((number, reply)))
            self._output.flush()

    def beat(self) -> None:
        """Silence tells the parent that native code has frozen the whole interpreter."""
        while True:
            time.sleep(1)
            self.send(None, None)

    def listen(self) -> None:
        """When the parent has finished or gone, so does this process, even in mid-attempt."""
        with suppress(EOFError, pickle.UnpicklingError):
            while True:
                self.requests.put(pickle.load(self._input))
        signal.raise_signal(signal.SIGINT) if os.name == "nt" else _interrupt_main_thread()
        self.requests.put(None)
        time.sleep(30)
        os._exit(1)


def _interrupt_main_thread() -> None:
    signal.pthread_kill(threading.main_thread().ident or 0, signal.SIGINT)


def serve() -> None:
    channel = _Channel()
    signal.signal(signal.SIGINT, signal.default_int_handler)
    in_background(channel.beat)
    in_background(channel.listen)
    with suppress(KeyboardInterrupt):
        _load_and_play(channel)
    sys.stdout.flush()
    os._exit(0)  # an abandoned attempt's threads would keep it alive


def _load_and_play(channel: _Channel) -> None:
    number, plan = channel.requests.get()
    if plan.checkout:
        import_from(plan.checkout)
    try:
        with open_player(plan) as stage:
            channel.send(number, stage.description)
            for request in iter(channel.requests.get, None):
                answer = partial(_answer, channel, stage, *request)
                answer() if plan.concurrency == 1 else in_background(answer)
    except Exception as error:
        channel.send(number, _portable(error))


def _answer(channel: _Channel, stage: Player, number: int, job: Any) -> None:
    try:
        channel.send(number, stage.play(*job))
    except Exception as error:
        channel.send(number, _portable(error))


def _portable(error: Exception) -> Exception:
    return (
        AgevalError(str(error)) if isinstance(error, AgevalError) else RuntimeError(describe(error))
    )
