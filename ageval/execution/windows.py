"""Spawning a child on Windows, which has neither process groups to kill nor descriptors to pass.

Pipes are passed as handles. The child is put in a job object, which the processes that it starts
join too. Windows ends them all when the job's last handle is closed, so they end with this process
however it ends.
"""

import ctypes
import msvcrt
import os
import subprocess
import sys
import weakref
from ctypes import wintypes
from pathlib import Path

assert sys.platform == "win32"  # so that type checkers skip the rest on other systems

_EXTENDED_LIMIT_INFORMATION = 9
_LIMIT_KILL_ON_JOB_CLOSE = 0x2000

_kernel32 = ctypes.WinDLL("kernel32", use_last_error=True)
_kernel32.CreateJobObjectW.restype = wintypes.HANDLE


class _BasicLimits(ctypes.Structure):
    """JOBOBJECT_BASIC_LIMIT_INFORMATION, of the Windows API."""

    _fields_ = (
        ("PerProcessUserTimeLimit", ctypes.c_int64),
        ("PerJobUserTimeLimit", ctypes.c_int64),
        ("LimitFlags", wintypes.DWORD),
        ("MinimumWorkingSetSize", ctypes.c_size_t),
        ("MaximumWorkingSetSize", ctypes.c_size_t),
        ("ActiveProcessLimit", wintypes.DWORD),
        ("Affinity", ctypes.c_size_t),
        ("PriorityClass", wintypes.DWORD),
        ("SchedulingClass", wintypes.DWORD),
    )


class _ExtendedLimits(ctypes.Structure):
    """JOBOBJECT_EXTENDED_LIMIT_INFORMATION, of the Windows API."""

    _fields_ = (
        ("BasicLimitInformation", _BasicLimits),
        ("IoInfo", ctypes.c_uint64 * 6),
        ("ProcessMemoryLimit", ctypes.c_size_t),
        ("JobMemoryLimit", ctypes.c_size_t),
        ("PeakProcessMemoryUsed", ctypes.c_size_t),
        ("PeakJobMemoryUsed", ctypes.c_size_t),
    )


def inheritable_handles(descriptors: list[int]) -> list[int]:
    """Return the handles of file descriptors, made ready for a child to inherit."""
    handles = [msvcrt.get_osfhandle(descriptor) for descriptor in descriptors]
    for handle in handles:
        os.set_handle_inheritable(handle, True)
    return handles


def open_handle(handle: int) -> int:
    """Return a file descriptor for a handle that this process has inherited."""
    return msvcrt.open_osfhandle(handle, os.O_NOINHERIT)


class ProcessTree(subprocess.Popen[bytes]):
    """A process in a job object of its own, so that `kill` also ends those that it has started."""

    def __init__(
        self, command: list[str], handles: list[int], cwd: Path, variables: dict[str, str]
    ) -> None:
        job = wintypes.HANDLE(_require(_kernel32.CreateJobObjectW(None, None)))
        self._close_job = weakref.finalize(self, _kernel32.CloseHandle, job)
        limits = _ExtendedLimits()
        limits.BasicLimitInformation.LimitFlags = _LIMIT_KILL_ON_JOB_CLOSE
        _require(
            _kernel32.SetInformationJobObject(
                job, _EXTENDED_LIMIT_INFORMATION, ctypes.byref(limits), ctypes.sizeof(limits)
            )
        )
        super().__init__(
            command,
            stdin=0,
            stdout=1,
            stderr=2,
            cwd=cwd,
            env=variables,
            startupinfo=subprocess.STARTUPINFO(lpAttributeList={"handle_list": handles}),
            creationflags=subprocess.CREATE_NEW_PROCESS_GROUP,  # Ctrl-C is for us to handle
        )
        # The child loads no target until it is asked to, so nothing that it starts escapes the job.
        process = wintypes.HANDLE(self._handle)  # type: ignore[attr-defined]
        _require(_kernel32.AssignProcessToJobObject(job, process))

    def kill(self) -> None:
        self._close_job()


def _require(result: int | None) -> int:
    """Return the result of a call to the Windows API, or raise its error."""
    if not result:
        raise ctypes.WinError(ctypes.get_last_error())
    return result
