"""Observing which of the project's code runs while a recording is made, and what it starts.

Python 3.12 and later report each function's start through `sys.monitoring`, and earlier versions
through `sys.setprofile`. Coverage tools and debuggers use neither this slot of the first nor the
second, so they keep working. Where something may have run unseen, the observer says so.
"""

import sys
import threading
from collections.abc import Iterator
from concurrent.futures import thread as pools
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cache, wraps
from multiprocessing.process import BaseProcess
from types import CodeType, FrameType
from typing import Any, NamedTuple

from ageval.core.references import is_users_file
from ageval.environment.cassette.commands import STARTS, Command, command_in
from ageval.instrument import chain
from ageval.instrument.following import AttemptVar, collecting, in_run
from ageval.instrument.opened_files import is_not_the_targets

MODULE = "<module>"  # Python's name for the code of a file's top level
_UNRESERVED_TOOL_IDS = (4, 3)  # the others are for debuggers, coverage, profilers and optimizers
# From Python 3.14, these evaluate the annotations of a function that has not been called.
_HEADERS = ("__annotate__", "<generic parameters")
_EVENTS = frozenset({*STARTS, "os.fork"})
_STARTS_PROCESS = BaseProcess.start.__code__


class Site(NamedTuple):
    """A function, a lambda or the top level of one of the user's files."""

    file: str
    line: int
    name: str


@dataclass(eq=False)
class Activity:
    """What ran and was read during one call to a tool or a retriever."""

    sites: set[Site] = field(default_factory=set)
    files: set[str] = field(default_factory=set)
    commands: set[Command] = field(default_factory=set)
    is_open: bool = True
    # The frames that await the call. They are resumed with it, and are no part of it.
    callers: set[FrameType] = field(default_factory=set)


_calls: AttemptVar[tuple[Activity, ...]] = AttemptVar("ageval_observed_calls", ())
_observers: list["Observer"] = []


class Observer:
    """What has run in this process since one target began to load."""

    def __init__(self) -> None:
        self.is_loading = True
        self.is_blind = True  # some code may have run where it could not be seen
        # What any call may rely on: loading, and threads that work for no one call.
        self.shared = Activity()
        self.callees: dict[Site, set[Site]] = {}  # of everything that has run
        self.late_imports: set[Site] = set()  # by an attempt, for all later ones
        self.starters: dict[Command, set[Site]] = {}

    @property
    def is_running(self) -> bool:
        return self in _observers

    def start(self) -> None:
        self.is_blind = False
        _listen_for_commands()
        _observers.append(self)
        if _tool_id() is not None:
            events = _monitoring().events
            _monitoring().set_events(_tool_id(), events.PY_START | events.PY_RESUME)
        elif threading.getprofile() in (None, _on_profile_event):
            threading.setprofile(_on_profile_event)
            _watch_pools()
        else:
            self.is_blind = True
        self.watch_this_thread()

    def stop(self) -> None:
        if not self.is_running:
            return
        _observers.remove(self)
        if _observers:
            return
        if _tool_id() is not None:
            _monitoring().set_events(_tool_id(), 0)
        if threading.getprofile() is _on_profile_event:
            threading.setprofile(None)

    def watch_this_thread(self) -> None:
        """Cover a thread that is older than the observer. A user's own profiler is left alone."""
        if self.is_running and _tool_id() is None and sys.getprofile() is None:
            sys.setprofile(_on_profile_event)
        self._check_hook()

    def _check_hook(self) -> None:
        if self.is_running and _tool_id() is None and sys.getprofile() is not _on_profile_event:
            self.is_blind = True

    @contextmanager
    def call(self, activity: Activity) -> Iterator[None]:
        """Add what happens in this block to the activity, and to those of the calls around it."""
        self.watch_this_thread()
        around, activity.callers = _calls.get(), set(_frames_from(sys._getframe()))
        calls, files = _calls.set((*around, activity)), collecting.set(activity.files)
        try:
            yield
        finally:
            self._check_hook()
            activity.is_open, activity.callers = False, set()
            _calls.reset(calls)
            collecting.reset(files)
            if (outer_files := collecting.get()) is not None:
                outer_files |= activity.files

    def note_function(self, frame: FrameType) -> None:
        site, caller = site_of(frame.f_code), next(_frames_from(frame.f_back), None)
        self.callees.setdefault(site, set())
        if caller:
            self.callees.setdefault(site_of(caller.f_code), set()).add(site)
        for activity in self._activities():
            if frame not in activity.callers:
                activity.sites.add(site)
        if site.name == MODULE and not self.is_loading and chain.links.get():
            self.late_imports.add(site)

    def note_command(self, command: Command, frame: FrameType) -> None:
        sites = (site_of(each.f_code) for each in _frames_from(frame))
        self.starters.setdefault(command, set()).update(sites)
        for activity in self._activities():
            activity.commands.add(command)

    def _activities(self) -> tuple[Activity, ...]:
        """Return those to which the running code belongs. A node belongs to none."""
        if calls := _calls.get():
            return calls if calls[-1].is_open else (*calls, self.shared)
        return (self.shared,) if self.is_loading or not in_run.get() else ()


def site_of(code: CodeType) -> Site:
    return Site(code.co_filename, code.co_firstlineno, code.co_name)


_is_users = cache(is_users_file)


def _frames_from(frame: FrameType | None) -> Iterator[FrameType]:
    """Yield the frames of the user's code on a stack, the innermost first."""
    while frame:
        if _is_users(frame.f_code.co_filename):
            yield frame
        frame = frame.f_back


def _note_start(frame: FrameType) -> None:
    if frame.f_code is _STARTS_PROCESS:  # which may run any of the project's functions
        for observer in _observers:
            observer.is_blind = True
    elif not frame.f_code.co_name.startswith(_HEADERS):
        for observer in _observers:
            observer.note_function(frame)


def _on_monitoring_event(code: CodeType, _offset: int) -> Any:
    if not (_is_users(code.co_filename) or code is _STARTS_PROCESS):
        return _monitoring().DISABLE
    _note_start(sys._getframe(1))
    return None


def _on_profile_event(frame: FrameType, event: str, _argument: Any) -> None:
    if event != "call":
        return
    if not _observers:  # no other thread can take the hook off this one
        sys.setprofile(None)
    elif _is_users((code := frame.f_code).co_filename) or code is _STARTS_PROCESS:
        _note_start(frame)


@cache
def _watch_pools() -> None:
    """Cover each job of a thread pool, whose thread may be older than any observer."""
    job: Any = pools._WorkItem
    run = job.run

    @wraps(run)
    def watched(*args: Any) -> Any:
        for observer in _observers:
            observer.watch_this_thread()
        return run(*args)

    job.run = watched


def _monitoring() -> Any:
    return getattr(sys, "monitoring", None)


@cache
def _tool_id() -> int | None:
    """Claim a slot of `sys.monitoring` for the life of the process, if there is one."""
    monitoring = _monitoring()
    for tool_id in _UNRESERVED_TOOL_IDS if monitoring else ():
        if monitoring.get_tool(tool_id) is None:
            monitoring.use_tool_id(tool_id, "ageval")
            for event in (monitoring.events.PY_START, monitoring.events.PY_RESUME):
                monitoring.register_callback(tool_id, event, _on_monitoring_event)
            return tool_id
    return None


@cache
def _listen_for_commands() -> None:
    events, observers = _EVENTS, _observers  # the hook outlives this module's variables at exit

    def hook(event: str, arguments: tuple[Any, ...]) -> None:
        if event not in events or not observers or is_not_the_targets(frame := sys._getframe(1)):
            return
        for observer in _observers:
            if event == "os.fork":
                observer.is_blind = True
            elif command := command_in(event, arguments):
                observer.note_command(command, frame)

    sys.addaudithook(hook)
