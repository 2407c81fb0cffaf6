"""A recording's file: a header, then a line for each distinct request and for each reply to it.

Other lines hold what the tools' results depend on, and what a replay must know of the past.
Lines are appended as calls end, and a later one replaces an earlier one. Closing sorts them.
"""

import json
from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import dataclass, field
from operator import attrgetter
from pathlib import Path
from typing import Any, Literal

from ageval.core.errors import AgevalError
from ageval.core.records import codec, to_data
from ageval.core.settings import Project, RedactSettings, ReplaySettings
from ageval.storage.files import (
    check_format,
    json_line,
    report_damage,
    report_write_errors,
    write_atomically,
)
from ageval.storage.runs import make_ageval_folder

FORMAT = 3
_HEADER = {"format": FORMAT, "kind": "recording"}
_FIX = "Restore the file, or delete it and record again."

# `delegated`: it is a model or a look-up that made calls of its own, so it runs in a replay.
# `outage`: its service failed, and the attempt recovered.
Outcome = Literal["returned", "raised", "outage", "interrupted", "delegated", "unrecordable"]
Owner = tuple[str, str, bool]  # case, target, and whether it was a diff's old side
# What became of a model's tool call: a LangChain tool or a plain function answered it, or code
# only read it.
Handling = Literal["tool", "function", "read"]


@dataclass(frozen=True, slots=True)
class Entry:
    """How one call of one attempt ended."""

    case: str
    trial: int
    target: str
    request: str  # its digest
    outcome: Outcome
    value: Any = None
    old: bool = False
    repeat: int = 0  # how often the attempt had made the same request before
    place: str = ""  # the node, which tells apart equal requests that are made at once
    depends: str | None = None  # a tool's: the digest of its dependencies
    uuids: tuple[str, ...] = ()  # the request's fresh ones, if the value repeats any
    turn: int = 0  # the thread or task, which tells apart equal requests of one node
    serial: int = 0  # of a tool's results that still hold, the highest is the latest
    delegates: bool = False  # an effect that would be `delegated` if it were a look-up
    inner: Any = None  # the calls and steps inside a tool, as the recorder heard them
    inner_replies: tuple[tuple[str, int], ...] = ()  # the request and repeat of each of those
    store: Any = None  # a tool's operations on the graph's store, with what each found

    @property
    def owner(self) -> Owner:
        return self.case, self.target, self.old


@dataclass
class Recording:
    """A recording in memory."""

    requests: dict[str, dict[str, Any]] = field(default_factory=dict)
    # (request, trial) → whose attempt made it → (repeat, dependencies) → entry
    entries: dict[tuple[str, int], dict[Owner, dict[Any, Entry]]] = field(default_factory=dict)
    depends: dict[str, dict[str, str]] = field(default_factory=dict)
    # (file, a digest that the target gave it) → the digest that it had before
    rewrites: dict[tuple[str, str], set[str]] = field(default_factory=dict)
    of_case: dict[str, set[str]] = field(default_factory=dict)  # the requests that each one made
    trials: dict[str, int] = field(default_factory=dict)  # how many attempts each case has
    keys: set[str] = field(default_factory=set)  # the names of the providers' keys that were set
    moments: set[str] = field(default_factory=set)  # texts that were the time, or a fresh UUID
    # A request of format 1 → the whole requests that it stood for when it was recorded again.
    renewals: dict[str, set[str]] = field(default_factory=dict)
    # By the name of a tool. Only what a replay could not assume is here.
    handling: dict[str, dict[Owner, Handling]] = field(default_factory=dict)
    began: int = FORMAT  # the format in which the file was first written

    @property
    def is_complete(self) -> bool:
        """Whether it has every kind of call. Format 1 left out those by other clients."""
        return self.began > 1

    @property
    def knows_plain_functions(self) -> bool:
        """Whether each of its attempts said which calls a plain function answered."""
        return self.began > 2

    def add(self, data: dict[str, Any]) -> None:
        if "asked" in data:
            self.requests[data["request"]] = dict(data["asked"])
            return
        if data.keys() <= {"keys", "moments"}:
            self.keys.update(data.get("keys", ()))
            self.moments.update(data.get("moments", ()))
            return
        if "on" in data:
            if data.get("observed"):  # format 2 guessed them from source code, and missed some
                self.depends[data["depends"]] = dict(data["on"])
            return
        if "stands_for" in data:
            self.renewals.setdefault(data["request"], set()).add(data["stands_for"])
            return
        if "handled_as" in data:
            known = self.handling.setdefault(data["tool"], {})
            owner = (data["case"], data["target"], data["old"])
            # Another trial may have ended before its call was answered.
            if data["handled_as"] != "read" or owner not in known:
                known[owner] = data["handled_as"]
            return
        if "became" in data:
            self.rewrites.setdefault((data["file"], data["became"]), set()).add(data["was"])
            return
        entry: Entry = codec(Entry).validate_python(data)
        owners = self.entries.setdefault((entry.request, entry.trial), {})
        owners.setdefault(entry.owner, {})[entry.repeat, entry.depends or ""] = entry
        self.of_case.setdefault(entry.case, set()).add(entry.request)
        self.trials[entry.case] = max(self.trials.get(entry.case, 0), entry.trial + 1)

    def replies(
        self, request: str, trial: int, owner: Owner, holds: Callable[[Entry], bool]
    ) -> list[Entry]:
        """Those of the likeliest attempt. Another trial's would be evidence that nobody saw."""
        owners = self.entries.get((request, trial), {})

        def likeness(other: Owner) -> list[bool]:
            return [mine == theirs for mine, theirs in zip(owner, other, strict=True)]

        for other in sorted(sorted(owners), key=likeness, reverse=True):
            entries = sorted(owners[other].values(), key=attrgetter("repeat", "serial"))
            if found := {each.repeat: each for each in entries if holds(each)}:
                return list(found.values())
        return []

    def next_serial(self, entry: Entry) -> int:
        """Return the number that puts a new result after the others of the same call."""
        owners = self.entries.get((entry.request, entry.trial), {})
        rivals = [
            each.serial
            for each in owners.get(entry.owner, {}).values()
            if each.repeat == entry.repeat and each.depends != entry.depends
        ]
        return max(rivals, default=-1) + 1

    def same_data(self, file: str, one: str, other: str) -> bool:
        """Whether two digests of a file differ only by what the target wrote to it."""
        return not self._origins(file, one).isdisjoint(self._origins(file, other))

    def _origins(self, file: str, digest: str) -> set[str]:
        found = [digest]
        for each in found:  # it grows as it is read
            found += self.rewrites.get((file, each), set()).difference(found)
        return set(found)

    def __iter__(self) -> Iterator[Entry]:
        groups = (group for owners in self.entries.values() for group in owners.values())
        return (entry for group in groups for entry in group.values())

    def lines(self) -> Iterator[str]:
        yield json_line(_HEADER | ({} if self.began == FORMAT else {"began": self.began}))
        yield from set_lines(keys=self.keys, moments=self.moments)
        yield from (depends_line(*each) for each in sorted(self.depends.items()))
        for (file, became), origins in sorted(self.rewrites.items()):
            yield from (rewrite_line(file, was, became) for was in sorted(origins))
        for request, wholes in sorted(self.renewals.items()):
            yield from (renewal_line(request, whole) for whole in sorted(wholes))
        for tool, known in sorted(self.handling.items()):
            yield from (handling_line(tool, *each) for each in sorted(known.items()))
        entries = sorted(self, key=lambda each: each.depends or "")
        entries.sort(key=attrgetter("case", "request", "trial", "owner", "repeat"))
        unwritten = dict(self.requests)
        for entry in entries:
            if asked := unwritten.pop(entry.request, None):
                yield request_line(entry.request, asked)
            yield entry_line(entry)


@dataclass(frozen=True)
class Replay:
    """How one side uses a recording. It pickles, so a process with no such file can use it."""

    recording: Recording  # as it was before this command: no attempt depends on another's timing
    settings: ReplaySettings
    redact: RedactSettings
    read_only_tools: tuple[str, ...]
    target: str
    old: bool
    file: "RecordingFile | None" = None  # takes the calls that the recording lacks
    journals: bool = True  # each as it ends, which needs a shared disk
    is_internal: bool = False

    @property
    def records(self) -> bool:
        return self.file is not None

    @property
    def is_sealed(self) -> bool:
        """Whether no request to a model may leave the process."""
        return not self.records and self.recording.is_complete

    @property
    def covers_tools(self) -> bool:
        """Return whether any tool is recorded or replayed."""
        return self.settings.live_tools is not True

    def is_live(self, tool: str) -> bool:
        """Return whether the user asked for a tool or retriever to run even in a replay."""
        live = self.settings.live_tools
        return live is True or tool in (live or ())

    def answers(self, tool: str) -> bool:
        """Return whether a recorded result stands in for a tool or retriever."""
        return not self.is_live(tool) and (not self.records or tool in self.settings.recorded_tools)

    def most_trials(self, case: str) -> int | None:
        """Return how many attempts at a case can be replayed, or None if there is no limit."""
        return None if self.records else self.recording.trials.get(case)


def set_lines(**sets: Collection[str]) -> list[str]:
    return [json_line({name: sorted(items)}) for name, items in sets.items() if items]


def request_line(request: str, asked: dict[str, Any]) -> str:
    return json_line({"request": request, "asked": asked})


def depends_line(name: str, depends: dict[str, str]) -> str:
    return json_line({"depends": name, "observed": True, "on": depends})


def rewrite_line(file: str, was: str, became: str) -> str:
    return json_line({"file": file, "was": was, "became": became})


def renewal_line(request: str, whole: str) -> str:
    return json_line({"request": request, "stands_for": whole})


def handling_line(tool: str, owner: Owner, handling: Handling) -> str:
    case, target, old = owner
    return json_line(
        {"tool": tool, "handled_as": handling, "case": case, "target": target, "old": old}
    )


def entry_line(entry: Entry) -> str:
    return json_line(to_data(entry))


def read_recording(path: Path) -> Recording:
    if not path.is_file():
        raise AgevalError(f"There is no recording {path}. Make one with --record.")
    recording = Recording()
    with report_damage(path, _FIX), path.open(encoding="utf-8-sig") as file:
        recording.began = _first_format(file.readline(), path)
        for number, line in enumerate(file, 2):
            if line.strip() and not _is_torn(line):
                with report_damage(f"{path}:{number}", _FIX):
                    recording.add(json.loads(line))
    return recording


def _first_format(line: str, path: Path) -> int:
    header = _parsed(line)
    if not isinstance(header, dict) or header.get("kind") != _HEADER["kind"]:
        raise AgevalError(
            f"{path} is not a recording. Name a file that --record wrote, or a new one."
        )
    check_format(header, FORMAT, path)
    return int(header.get("began") or header["format"])


def _is_torn(line: str) -> bool:
    """By a kill or a full disk."""
    return not line.endswith("\n") and _parsed(line) is None


def _parsed(line: str) -> Any:
    try:
        return json.loads(line)
    except ValueError:
        return None


def append(path: Path, lines: Iterable[str]) -> None:
    """In one write, so that the lines of several processes do not mix."""
    with report_write_errors(path), path.open("ab") as file:
        file.write("".join(line + "\n" for line in lines).encode())


class RecordingFile:
    """A recording that is being added to. Other sides and commands may have it open too."""

    def __init__(self, path: Path, project: Project) -> None:
        self.path, self._lock = path.resolve(), make_ageval_folder(project.root) / "recording.lock"

    def tidy(self) -> Recording:
        """Create the file, or sort it and drop the lines that were replaced or torn."""
        with self._locked():
            is_new = not self.path.exists() or not self.path.stat().st_size
            recording = Recording() if is_new else read_recording(self.path)
            write_atomically(self.path, recording.lines())
        return recording

    def append(self, lines: Iterable[str]) -> None:
        with self._locked():
            append(self.path, lines)

    keep = append

    def _locked(self) -> Any:
        from locket import lock_file  # evalkit must load with nothing but LangGraph

        return lock_file(self._lock)
