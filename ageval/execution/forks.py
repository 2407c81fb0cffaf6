"""A process that the target forks must not go on as a second ageval."""

import os
import traceback
from types import TracebackType


class ending_forks:
    """A child that leaves this block, in whatever way, exits as a program of its own would."""

    __slots__ = ("_pid",)

    def __enter__(self) -> None:
        self._pid = os.getpid()

    def __exit__(self, _: object, error: BaseException | None, __: TracebackType | None) -> None:
        if os.getpid() == self._pid:
            return
        status = error.code if isinstance(error, SystemExit) else error
        if isinstance(status, BaseException):
            traceback.print_exception(status)
        os._exit(status if isinstance(status, int) else int(status is not None))
