"""One attempt's use of a recording: which calls it answers, and what is added to it."""

import threading
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, NoReturn, Protocol

from ageval.core.cases import Case
from ageval.core.diagnostics import Diagnostic, doubt
from ageval.core.redaction import MASK, Redactor
from ageval.core.tools import is_known_read_only, is_listed
from ageval.core.values import MISSING, digest
from ageval.environment.cassette.dependencies import Dependencies, Depends
from ageval.environment.cassette.exchange import Exchange, note_inner_call, running
from ageval.environment.cassette.file import (
    Entry,
    Outcome,
    Replay,
    append,
    depends_line,
    entry_line,
    renewal_line,
    request_line,
    set_lines,
)
from ageval.environment.cassette.identities import Identities
from ageval.environment.cassette.misses import Miss, explain
from ageval.environment.cassette.outages import encode_outage
from ageval.instrument.chain import Interception
from ageval.instrument.model_settings import is_users
from ageval.instrument.network import blocking_network
from ageval.instrument.provider_http import writes_reply
from ageval.instrument.requests import Request

# The keys under which a model's reply holds the arguments of the tools that it asks for.
_ARGUMENTS = ("args", "arguments", "input")


class InnerCalls(Protocol):
    """What takes the calls inside an effect from the attempt's record, and puts them back."""

    def capturing(self) -> AbstractContextManager[Callable[[], dict[str, Any] | None]]: ...

    def restore(self, tool: str, excerpt: dict[str, Any]) -> None: ...


@dataclass
class _Replies:
    """The replies to one request that an attempt has used and added. Each is given once."""

    added: dict[int, Entry] = field(default_factory=dict)  # by repeat
    used: set[int] = field(default_factory=set)

    def take(self, entries: Iterable[Entry], place: str, turn: int) -> tuple[int, Entry | None]:
        unused = [each for each in entries if each.repeat not in self.used]
        entry = max(unused, key=lambda each: (each.place == place, each.turn == turn), default=None)
        repeat = entry.repeat if entry else max(self.used, default=-1) + 1
        self.used.add(repeat)
        return repeat, entry


class Cassette:
    """One attempt's part of a recording. Its `link` answers from that, or adds to it."""

    def __init__(
        self,
        replay: Replay,
        redactor: Redactor,
        case: Case,
        trial: int,
        tools: Dependencies,
        inner_calls: InnerCalls | None = None,
    ) -> None:
        self.replay, self.case, self.tools, self.inner_calls = replay, case, tools, inner_calls
        self._depends: dict[str, Depends] = {}  # those that it adds
        self._trial = trial
        self.owner = (redactor.case_for_recording(case).id, replay.target, replay.old)
        self.identities = Identities(replay, redactor, case, trial)
        self._replies: dict[str, _Replies] = defaultdict(_Replies)
        self._added: dict[str, dict[str, Any]] = {}  # request → what it asked
        self._lock = threading.RLock()
        self.questions: dict[tuple[str, str], list[Any]] = {}  # a tool's interrupts, in one task
        self.miss: Miss | None = None
        self.outages: list[tuple[Exchange, Exception]] = []  # live or replayed, in this go
        # The results of effects with an outage inside, which count only if the attempt does.
        self.provisional: list[Callable[[], None]] = []

    def rewind(self) -> None:
        """For another go at the attempt, which need not pay again for what the last one got."""
        self.questions, self.miss = {}, None
        for replies in self._replies.values():
            replies.used = set()

    def settle_outages(self, is_scored: bool, unrecovered: Iterable[BaseException] = ()) -> None:
        """At the end of a go. Only then is it known whether its outages belong in a recording."""
        outages, self.outages, fatal = self.outages, [], {id(each) for each in unrecovered}
        provisional, self.provisional = self.provisional, []
        for add in provisional if is_scored else ():
            add()
        for exchange, error in outages:
            if self.replay.records and is_scored:
                self.add(exchange, "outage", encode_outage(error))
            elif not self.replay.records and id(error) in fatal:
                self.missed(
                    f"{exchange.request.kind} {exchange.request.name} had an outage when this was "
                    "recorded, which the target no longer recovers from. Run with --record."
                )

    def intercept(self, request: Request) -> Interception:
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

    link = intercept

    def _is_part_of_outer_call(self) -> bool:
        """Whether a library's model is sending it, whose own reply is being recorded."""
        outer = running.get()
        if outer is None or outer.request.kind != "model" or not self.replay.records:
            return False
        return not is_users(outer.request.callee)

    def leaves_live(self, request: Request) -> bool:
        return request.kind != "model" and self.replay.is_live(request.name)

    def is_effect(self, request: Request) -> bool:
        if request.kind != "tool" or is_listed(request.name, self.replay.read_only_tools):
            return False
        return not is_known_read_only(request.callee)

    def take(self, exchange: Exchange) -> tuple[int, Entry | None]:
        """Return how often the attempt has made this request before, and its reply if any."""
        request = exchange.request
        with self._lock:
            replies, entries = self._replies[exchange.digest], {}
            if request.kind == "model" or self.replay.answers(request.name):
                recorded = self.replay.recording.replies(
                    exchange.digest, self._trial, self.owner, partial(self._holds, exchange)
                )
                entries = {each.repeat: each for each in recorded} | replies.added
            repeat, entry = replies.take(entries.values(), exchange.place, exchange.turn)
        return repeat, None if entry and self._is_made_again(request, entry) else entry

    def skip(self, replies: Iterable[tuple[str, int]]) -> None:
        """Use up the replies that went to the calls inside a replayed effect."""
        with self._lock:
            for request, repeat in replies:
                self._replies[request].used.add(repeat)

    def _is_made_again(self, request: Request, entry: Entry) -> bool:
        """Return whether `--record` makes a call although it holds a reply."""
        if not self.replay.records:
            return False
        if entry.outcome == "outage" or entry.store:  # the service or the store may have changed
            return True
        # A tool that really runs must not be given a mask in place of a secret.
        return (
            request.kind == "model" and self.replay.covers_tools and _masks_arguments(entry.value)
        )

    def _holds(self, exchange: Exchange, entry: Entry) -> bool:
        """Return whether a recorded result is still valid. If not, the exchange is told why."""
        if exchange.request.kind == "model" or exchange.runs_again(entry):
            return True
        what = f"{exchange.request.kind} {exchange.request.name}"
        if entry.outcome == "delegated":
            miss = Miss(
                f"{what} may have effects, and was not recorded with the calls inside it. Run "
                "with --record, or list it in read_only_tools."
            )
        elif (recorded := self.replay.recording.depends.get(entry.depends or "")) is None:
            miss = Miss(
                f"an earlier ageval recorded {what}, so an edit to it would not be seen. Run once "
                "with --record and the same trials, which reuses the models' replies.",
                "an earlier format",
            )
        elif changed := ", ".join(self.tools.changed(exchange.inputs, recorded)[:3]):
            miss = Miss(
                f"{what} depends on {changed}, which changed since it was recorded. "
                "Run with --record, which runs it again.",
                changed,
            )
        else:
            return True
        exchange.stale = miss
        return False

    def add(self, exchange: Exchange, outcome: Outcome, value: Any = None) -> None:
        case, target, old = self.owner
        request, repeat, place = exchange.digest, exchange.repeat, exchange.place
        entry = Entry(case, self._trial, target, request, outcome, value, old, repeat, place)
        entry = replace(entry, turn=exchange.turn, **exchange.inside)
        if exchange.repeats_uuid([value, entry.inner, entry.store]):
            entry = replace(entry, uuids=exchange.uuids)
        with self._lock:
            if exchange.request.kind != "model":
                if self._is_known(exchange, entry):
                    return
                if outcome != "delegated":
                    depends = self.tools.of(exchange.inputs, exchange.activity, exchange.delegated)
                    entry = replace(entry, depends=digest(depends))
                    self._depends[digest(depends)] = depends
                entry = replace(entry, serial=self.replay.recording.next_serial(entry))
            self._replies[request].added[repeat] = entry
            self._added[request] = exchange.asked
            lines = list(self._lines(request, [entry]))
        if self.replay.file and self.replay.journals:
            append(self.replay.file.path, lines)

    def _is_known(self, exchange: Exchange, entry: Entry) -> bool:
        """Return whether a replay already gives this result, so that the file need not change."""
        if entry.repeat in self._replies[entry.request].added:
            return False
        holds = partial(self._holds, exchange)
        recorded = self.replay.recording.replies(entry.request, self._trial, self.owner, holds)
        return self._redacted(entry) in (replace(e, depends=None, serial=0) for e in recorded)

    def _redacted(self, entry: Entry) -> Entry:
        value, inner, store = map(self.identities.redacted, (entry.value, entry.inner, entry.store))
        return replace(entry, value=value, inner=inner, store=store)

    def lines(self) -> tuple[str, ...]:
        """All that the attempt adds, redacted again now that all of its secrets are known."""
        with self._lock:
            added = (self._lines(each, self._replies[each].added.values()) for each in self._added)
            lines = [line for each in added for line in each]
            if self.replay.records:
                lines += self.tools.rewrites()
                lines += (renewal_line(*each) for each in self.identities.renewals.items())
            return tuple(lines)

    def doubts(self) -> list[Diagnostic]:
        if self.replay.records or not (models := sorted(self.identities.unverified)):
            return []
        text = (
            f"Format 1 of the recording left out some settings of {', '.join(models)}, so an edit "
            "to those would not be seen. Run once with --record, which reuses the replies."
        )
        return [doubt("settings_not_recorded", text)]

    def _lines(self, request: str, entries: Iterable[Entry]) -> Iterator[str]:
        yield from set_lines(moments=self.identities.moments.seen - self.replay.recording.moments)
        yield request_line(request, self.identities.redacted_request(self._added[request]))
        for entry in entries:
            if entry.depends:
                yield depends_line(entry.depends, self._depends[entry.depends])
            yield entry_line(self._redacted(entry))

    def refuse(self, exchange: Exchange, reason: str | None = None) -> NoReturn:
        if reason is not None:
            raise self.missed(reason)
        request = (exchange.digest, exchange.asked, self.owner[0], self._trial)
        raise self._noted(exchange.stale or explain(self.replay.recording, *request))

    def missed(self, reason: str) -> Miss:
        """The error to raise. The attempt is unscored even if the target catches it."""
        return self._noted(Miss(reason))

    def _noted(self, miss: Miss) -> Miss:
        self.miss = self.miss or miss
        return miss

    def block_network(self) -> AbstractContextManager[None]:
        """In a replay, no request to a model leaves the process during this block."""
        return blocking_network(self.missed) if self.replay.is_sealed else nullcontext()


def _masks_arguments(reply: Any) -> bool:
    """Return whether a model's reply asks for a tool with an argument that was redacted."""
    if isinstance(reply, dict):
        return any(
            MASK in str(item) if key in _ARGUMENTS else _masks_arguments(item)
            for key, item in reply.items()
        )
    return isinstance(reply, list) and any(map(_masks_arguments, reply))
