"""One attempt's use of a recording: which calls it answers, and what is added to it."""

import threading
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field, replace
from typing import Any, NoReturn

from ageval.calls.chain import Passing
from ageval.calls.clients.endpoints import writes_reply
from ageval.calls.clients.seal import sealed
from ageval.calls.recording.dependencies import Dependencies, Depends
from ageval.calls.recording.exchange import Exchange, note_inner_call, running
from ageval.calls.recording.file import (
    Entry,
    Outcome,
    Replay,
    append,
    depends_line,
    entry_line,
    request_line,
    set_lines,
)
from ageval.calls.recording.identities import Identities
from ageval.calls.recording.misses import Miss, explain
from ageval.calls.recording.outages import encode_outage
from ageval.calls.requests import Request
from ageval.calls.settings import is_users
from ageval.cases import Case
from ageval.redaction import Redactor
from ageval.values import MISSING, digest


@dataclass
class _Replies:
    """The recorded replies to one request, in one attempt. Each is given once."""

    entries: list[Entry]
    used: set[int] = field(default_factory=set)

    def take(self, place: str, turn: int, records: bool) -> tuple[int, Entry | None]:
        unused = [each for each in self.entries if each.repeat not in self.used]
        entry = max(unused, key=lambda each: (each.place == place, each.turn == turn), default=None)
        repeat = entry.repeat if entry else max(self.used, default=-1) + 1
        self.used.add(repeat)
        if records and entry and entry.outcome == "outage":  # the service may be back
            self.entries.remove(entry)
            return repeat, None
        return repeat, entry


class Tape:
    """One attempt's part of a recording. Its `link` answers from that, or adds to it."""

    def __init__(
        self,
        replay: Replay,
        redactor: Redactor,
        case: Case,
        trial: int,
        tools: Dependencies | None = None,
    ) -> None:
        """Without `tools`, as for a check's calls, a tool's result holds whatever changes."""
        self.replay, self.case, self._tools = replay, case, tools
        self._depends: dict[str, Depends] = {}  # those that it adds
        self._trial = trial
        self._owner = (redactor.case(case).id, replay.target, replay.old)
        self.identities = Identities(replay, redactor, case, trial, tools)
        self._replies: dict[str, _Replies] = {}
        self._added: dict[str, dict[str, Any]] = {}  # request → what it asked
        self._lock = threading.RLock()
        self.questions: dict[tuple[str, str], list[Any]] = {}  # a tool's interrupts, in one task
        self.miss: Miss | None = None
        self._replayed: set[str] = set()  # the tools that did not run
        self._edited: set[str] = set()  # and those that ran again for an edit
        self.outages: list[tuple[Exchange, Exception]] = []  # live or replayed, in this go

    def rewind(self) -> None:
        """For another go at the attempt, which need not pay again for what the last one got."""
        self.questions, self.miss = {}, None
        for replies in self._replies.values():
            replies.used = set()

    def settle_outages(self, is_scored: bool, unrecovered: Iterable[BaseException] = ()) -> None:
        """At the end of a go. Only then is it known whether its outages belong in a recording."""
        outages, self.outages, fatal = self.outages, [], {id(each) for each in unrecovered}
        for exchange, error in outages:
            if self.replay.records and is_scored:
                self.add(exchange, "outage", encode_outage(error))
            elif not self.replay.records and id(error) in fatal:
                self.missed(
                    f"{exchange.request.kind} {exchange.request.name} had an outage when this was "
                    "recorded, which the target no longer recovers from. Run with --record."
                )

    def warnings(self) -> list[str]:
        """Nothing shows whether two tools share anything."""
        if not (self._edited and (replayed := self._replayed - self._edited)):
            return []
        return [
            f"{min(self._edited)} was edited and ran again, beside {min(replayed)}, which was "
            "replayed. If one reads what the other writes, name both in [replay] live_tools."
        ]

    def link(self, request: Request) -> Passing:
        if request.direct and self._is_part_of_outer_call():
            return (yield None)
        if writes_reply(request):  # a retriever that embeds its query is still replayed whole
            note_inner_call()
        if self.leaves_live(request):
            return (yield None)
        exchange = Exchange(self, request)
        if (answer := exchange.answer()) is not MISSING:
            return answer
        with exchange.live():
            result = yield None
        return exchange.returned(result)

    def _is_part_of_outer_call(self) -> bool:
        """Whether a library's model is sending it, whose own reply is being recorded."""
        outer = running.get()
        if outer is None or outer.request.kind != "model" or not self.replay.records:
            return False
        return not is_users(outer.request.callee)

    def leaves_live(self, request: Request) -> bool:
        live = self.replay.settings.live_tools
        return request.kind != "model" and (live is True or request.name in (live or ()))

    def take(self, exchange: Exchange) -> tuple[int, Entry | None]:
        with self._lock:
            if (request := exchange.digest) not in self._replies:
                recorded = self.replay.recording.replies(
                    request, self._trial, self._owner, lambda each: not self._stale(exchange, each)
                )
                self._replies[request] = _Replies(recorded)
            repeat, entry = self._replies[request].take(
                exchange.place, exchange.turn, self.replay.records
            )
            if exchange.request.kind != "model":
                self._note_fate(exchange, entry)
            return repeat, entry

    def _note_fate(self, exchange: Exchange, entry: Entry | None) -> None:
        if entry and entry.outcome != "delegated":
            self._replayed.add(exchange.request.name)
        elif not entry and exchange.stale and self.replay.records:
            self._edited.add(exchange.request.name)

    def _stale(self, exchange: Exchange, entry: Entry) -> list[str]:
        """What has changed of all that a tool's result depends on."""
        if not (self._tools and entry.depends):
            return []
        recorded = self.replay.recording.depends.get(entry.depends, {})
        exchange.stale = self._tools.changed(exchange.request, recorded)
        return exchange.stale

    def add(self, exchange: Exchange, outcome: Outcome, value: Any = None) -> None:
        case, target, old = self._owner
        request, repeat, place = exchange.digest, exchange.repeat, exchange.place
        entry = Entry(case, self._trial, target, request, outcome, value, old, repeat, place)
        entry = replace(entry, turn=exchange.turn)
        if exchange.repeats_uuid(value):
            entry = replace(entry, uuids=exchange.uuids)
        with self._lock:
            if self._tools and exchange.request.kind != "model" and outcome != "delegated":
                depends = self._tools.of(exchange.request, exchange.opened, exchange.started)
                entry = replace(entry, depends=digest(depends))
                self._depends[digest(depends)] = depends
            self._replies[request].entries.append(entry)
            self._added[request] = exchange.asked
            lines = list(self._lines(request, [entry]))
        if self.replay.file and self.replay.journals:
            append(self.replay.file.path, lines)

    def lines(self) -> tuple[str, ...]:
        """All that the attempt adds, redacted again now that all of its secrets are known."""
        with self._lock:
            added = (self._lines(each, self._replies[each].entries) for each in self._added)
            rewrites = self._tools.rewrites() if self._tools and self.replay.records else ()
            return (*(line for lines in added for line in lines), *rewrites)

    def _lines(self, request: str, entries: list[Entry]) -> Iterator[str]:
        case, target, old = self._owner
        yield from set_lines(moments=self.identities.moments.seen - self.replay.recording.moments)
        yield request_line(request, self.identities.redacted_request(self._added[request]))
        for entry in entries:
            if entry.depends and entry.depends in self._depends:
                yield depends_line(entry.depends, self._depends[entry.depends])
            value = self.identities.redacted(entry.value)
            yield entry_line(replace(entry, case=case, target=target, old=old, value=value))

    def refuse(self, exchange: Exchange, reason: str | None = None) -> NoReturn:
        if reason is not None:
            raise self.missed(reason)
        if exchange.stale:
            what, names = exchange.request, ", ".join(exchange.stale[:3])
            reason = (
                f"{what.kind} {what.name} depends on {names}, which changed since it was recorded. "
                "Run with --record, which runs it again."
            )
            raise self._noted(Miss(reason, names))
        request = (exchange.digest, exchange.asked, self._owner[0], self._trial)
        raise self._noted(explain(self.replay.recording, *request))

    def missed(self, reason: str) -> Miss:
        """The error to raise. The attempt is unscored even if the target catches it."""
        return self._noted(Miss(reason))

    def _noted(self, miss: Miss) -> Miss:
        self.miss = self.miss or miss
        return miss

    def sealing(self) -> AbstractContextManager[None]:
        """In a replay, no request to a model leaves the process during this block."""
        return sealed(self.missed) if self.replay.is_sealed else nullcontext()
