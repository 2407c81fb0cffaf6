"""One attempt's use of a recording: which calls it answers, and what is added to it."""

import re
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from contextvars import ContextVar
from dataclasses import dataclass, field, replace
from functools import cached_property, reduce, wraps
from itertools import chain
from operator import add
from typing import Any, NoReturn

from langchain_core.messages import BaseMessage
from langgraph import types
from langgraph.errors import GraphBubbleUp, GraphInterrupt
from langgraph.pregel import Pregel
from langgraph.types import interrupt

from ageval.calls.chain import Passing, store_listeners
from ageval.calls.clients.endpoints import writes_reply
from ageval.calls.clients.replies import Reply
from ageval.calls.clients.seal import sealed
from ageval.calls.outages import is_outage, kind_of
from ageval.calls.recording.commands import Command, noting_commands
from ageval.calls.recording.dependencies import Dependencies, Depends
from ageval.calls.recording.encoding import Codec, Unrecordable, decode_error, encode_error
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
from ageval.calls.recording.misses import Miss, explain
from ageval.calls.recording.moments import HIDDEN, Moments, renewed
from ageval.calls.recording.outages import decode_outage, encode_outage
from ageval.calls.requests import MODEL_NAMES, Request
from ageval.calls.settings import is_users
from ageval.cases import Case
from ageval.compat import current_config, writes_so_far
from ageval.errors import describe
from ageval.opened_files import collecting
from ageval.redaction import MASK, Redactor
from ageval.values import MISSING, canonical, digest, lookup, plain

_running: ContextVar["Exchange | None"] = ContextVar("ageval_exchange", default=None)

_TASK_ID = re.compile(r":[^|]*")
_MASKED = "[masked]"
_SCHEMAS = ("parameters", "settings")  # the parts of a request that may hold one


@dataclass
class _Replies:
    """The recorded replies to one request, in one attempt. Each is given once."""

    entries: list[Entry]
    used: set[int] = field(default_factory=set)

    def take(self, place: str, records: bool) -> tuple[int, Entry | None]:
        unused = [each for each in self.entries if each.repeat not in self.used]
        entry = max(unused, key=lambda each: each.place == place, default=None)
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
        self._redactor, self._trial = redactor, trial
        self._owner = (redactor.case(case).id, replay.target, replay.old)
        self._echoes = redactor.echoes(case.to_dict())
        self._stored_case = canonical(redactor.case(case).to_dict())
        self._replies: dict[str, _Replies] = {}
        self._added: dict[str, dict[str, Any]] = {}  # request → what it asked
        self._lock = threading.RLock()
        self.moments = Moments(replay.recording.moments, replay.records)
        self._is_dated = self.moments.learn(self._stored_case)  # its own text will be hidden
        self.questions: dict[tuple[str, str], list[Any]] = {}  # a tool's interrupts, in one task
        self.miss: Miss | None = None
        self.outages: list[tuple[Exchange, Exception]] = []  # live or replayed, in this go

    @cached_property
    def _case_digest(self) -> str:
        return _digest_of(self.case, self.replay.settings.mask)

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

    def link(self, request: Request) -> Passing:
        if request.direct and self._is_part_of_outer_call():
            return (yield None)
        if writes_reply(request):  # a retriever that embeds its query is still replayed whole
            _note_inner_call()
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
        outer = _running.get()
        if outer is None or outer.request.kind != "model" or not self.replay.records:
            return False
        return not is_users(outer.request.callee)

    def leaves_live(self, request: Request) -> bool:
        live = self.replay.settings.live_tools
        return request.kind != "model" and (live is True or request.name in (live or ()))

    @cached_property
    def _as_first_released(self) -> "Tape":
        return Tape(self.replay, self._redactor.as_first_released(), self.case, self._trial)

    def identify(self, request: Request, **more: Any) -> tuple[str, dict[str, Any]]:
        """Its digest and what it asks: in the form that the recording knows, or else today's."""
        known = self.replay.recording.entries
        forms = self._forms(request, more)
        found, asked = next(forms)
        digests = chain([found], (each for each, _ in forms))
        return next((each for each in digests if (each, self._trial) in known), found), asked

    def _forms(
        self, request: Request, more: dict[str, Any]
    ) -> Iterator[tuple[str, dict[str, Any]]]:
        reported = {"kind": request.kind, "name": request.name, **request.content, **more}
        whole = _whole(request, reported)
        if self._tools and (state := self._tools.state_of(request)):
            whole = whole | {"state": state}
        yield self._identify(request, whole, self.moments.hidden)
        yield self._identify(request, whole)  # a fixed date, which happens to be today's
        if not self.replay.recording.is_complete:
            yield self._identify(request, reported)
            yield self._as_first_released._identify(request, reported)  # with its passwords

    def _identify(
        self, request: Request, asked: dict[str, Any], hide: Callable[[str], str] = str
    ) -> tuple[str, dict[str, Any]]:
        asked = _with_names(self._masked(self._redacted_request(asked), hide), asked)
        if self._hides_case(request, canonical(asked)):
            asked["case"] = self._case_digest
        # A redacted number comes back as text, in quotes.
        return digest(canonical(asked).replace(f'\\"{MASK}\\"', MASK), 10), asked

    def _hides_case(self, request: Request, text: str) -> bool:
        """Whether the request of another case, or of this one before an edit, may look the same."""
        # Any tool can reach these through `get_config`, `get_runtime` or `get_store`.
        given = self.case.config or self.case.context or self.case.tests_memory
        configured = request.kind != "model" and bool(given)
        dated = self._is_dated and HIDDEN in text
        return request.sees_case or configured or dated or MASK in text or _MASKED in text

    def _masked(self, data: Any, hide: Callable[[str], str]) -> Any:
        if isinstance(data, dict):
            return {key: self._masked(item, hide) for key, item in data.items()}
        if isinstance(data, list):
            return [self._masked(item, hide) for item in data]
        for pattern in self.replay.settings.mask if isinstance(data, str) else ():
            data = re.sub(pattern, lambda match: match[0] and _MASKED, data)
        return hide(data) if isinstance(data, str) else data

    def _redacted_request(self, asked: dict[str, Any]) -> dict[str, Any]:
        """What a tool's schema says under a chosen key, such as "string", is no secret."""
        redacted = {
            part: self._redactor.data(data) if part in _SCHEMAS else self.redacted(data)
            for part, data in asked.items()
        }
        return _with_names(redacted, asked)

    def redacted(self, data: Any) -> Any:
        with self._lock:
            self._echoes = echoes = self._echoes | self._redactor.echoes(data)
        return self._redactor.data(data, echoes, self._stored_case)

    def take(self, exchange: "Exchange") -> tuple[int, Entry | None]:
        with self._lock:
            if (request := exchange.digest) not in self._replies:
                recorded = self.replay.recording.replies(
                    request, self._trial, self._owner, lambda each: not self._stale(exchange, each)
                )
                self._replies[request] = _Replies(recorded)
            return self._replies[request].take(exchange.place, self.replay.records)

    def _stale(self, exchange: "Exchange", entry: Entry) -> list[str]:
        """What has changed of all that a tool's result depends on."""
        if not (self._tools and entry.depends):
            return []
        recorded = self.replay.recording.depends.get(entry.depends, {})
        exchange.stale = self._tools.changed(exchange.request, recorded)
        return exchange.stale

    def add(self, exchange: "Exchange", outcome: Outcome, value: Any = None) -> None:
        case, target, old = self._owner
        request, repeat, place = exchange.digest, exchange.repeat, exchange.place
        entry = Entry(case, self._trial, target, request, outcome, value, old, repeat, place)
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
        yield from set_lines(moments=self.moments.seen - self.replay.recording.moments)
        yield request_line(request, self._redacted_request(self._added[request]))
        for entry in entries:
            if entry.depends and entry.depends in self._depends:
                yield depends_line(entry.depends, self._depends[entry.depends])
            value = self.redacted(entry.value)
            yield entry_line(replace(entry, case=case, target=target, old=old, value=value))

    def refuse(self, exchange: "Exchange", reason: str | None = None) -> NoReturn:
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


def _whole(request: Request, reported: dict[str, Any]) -> dict[str, Any]:
    """All that a model is sent. Tools are sorted, since some libraries keep them in a set."""
    if request.kind != "model":
        return reported
    parameters = dict(reported["parameters"])
    if isinstance(parameters.get("tools"), list):
        parameters["tools"] = sorted(parameters["tools"], key=_name_of_tool)
    return reported | {"parameters": parameters, "settings": request.unreported}


def _name_of_tool(tool: Any) -> tuple[str, str]:
    return str(lookup(tool, "function.name")), str(lookup(tool, "name"))


def _hands_on_messages(value: Any) -> bool:
    """Whether a tool's result holds messages of the state, whose ids are new in every run."""
    if isinstance(value, types.Command):
        return _holds_messages([value.update, value.goto])
    return isinstance(value, list) and any(map(_hands_on_messages, value))


def _holds_messages(value: Any) -> bool:
    if isinstance(value, BaseMessage):
        return value.id is not None and value.type != "tool"
    if isinstance(value, types.Send):
        return _holds_messages(value.arg)
    items = value.values() if isinstance(value, dict) else value
    return isinstance(value, dict | list | tuple) and any(map(_holds_messages, items))


def _digest_of(case: Case, masks: Iterable[str]) -> str:
    """Of what the target is given, and of what a mask would hide of the judge's reference."""
    expected = canonical(plain([case.expect, case.checks, case.turns]))
    hidden = [match[0] for mask in masks for match in re.finditer(mask, expected) if match[0]]
    return digest([case.input_digest(), hidden])


def _with_names(hidden: dict[str, Any], asked: dict[str, Any]) -> dict[str, Any]:
    """Names stay whole: a pattern for dates would make gpt-4o-2024-05-13 and -08-06 one model."""
    given = asked.get("parameters", {})
    names = {key: given[key] for key in MODEL_NAMES if isinstance(given.get(key), str)}
    parameters = {"parameters": hidden["parameters"] | names} if names else {}
    return {**hidden, "name": asked["name"], **parameters}


def _note_inner_call() -> None:
    if outer := _running.get():
        outer.delegated = True


def _noting(method: Callable[..., Any]) -> Callable[..., Any]:
    @wraps(method)
    def noted(*args: Any, **kwargs: Any) -> Any:
        _note_inner_call()
        return method(*args, **kwargs)

    return noted


# A tool that runs a graph has steps of its own, so it must run again to be replayed.
for _name in ("stream", "astream"):
    setattr(Pregel, _name, _noting(getattr(Pregel, _name)))


class Exchange:
    """One call on a tape: ask for its `answer`, and if there is none, make it inside `live`."""

    def __init__(self, tape: Tape, request: Request) -> None:
        self._tape, self.request = tape, request
        self._codec = Codec(request.call_id, lenient=request.kind == "model")
        metadata = current_config().get("metadata") or {}
        task = metadata.get("langgraph_checkpoint_ns", "")
        sent = [str(each) for each in metadata.get("langgraph_path", ()) if type(each) is int]
        self.place = " ".join([_TASK_ID.sub("", task), *sent])
        self.digest, self.asked = tape.identify(request)
        self._questions = tape.questions.setdefault((self.digest, task), [])
        if self._questions:  # what it does after an interrupt depends on the answers
            self.digest, self.asked = tape.identify(request, resume=plain(tape.case.resume))
        self.uuids = tape.moments.fresh_uuids(canonical(request.content))
        self.stale: list[str] = []  # why a recorded result was passed over
        self.opened: set[str] = set()
        self.started: set[Command] = set()
        self.repeat, self._entry = tape.take(self)
        self.delegated = False

    def answer(self) -> Any:
        """Return or raise as the call did. `MISSING` means that it must be made."""
        entry, records = self._entry, self._tape.replay.records
        if entry is None:
            never_had = self.request.direct and not self._tape.replay.recording.is_complete
            return MISSING if records or never_had else self._tape.refuse(self)
        if entry.outcome == "delegated":
            return MISSING
        try:
            value = self._decoded(entry)
        except (Unrecordable, LookupError, TypeError, ValueError, ArithmeticError) as error:
            return MISSING if records else self._tape.refuse(self, self._unusable(error))
        for question in self._questions:  # take the answers that the tool took
            interrupt(question)
        if entry.outcome == "interrupted":
            self._questions.append(value)
            interrupt(value)
            self._tape.refuse(self, f"tool {self.request.name} paused here. Record again.")
        self._learn(value)
        if entry.outcome == "outage":
            self._tape.outages.append((self, value))
        if entry.outcome in ("raised", "outage"):
            raise value
        return value

    def repeats_uuid(self, encoded: Any) -> bool:
        """Whether a result holds one of the request's fresh UUIDs, as a model's choice may."""
        return bool(self.uuids) and any(map(canonical(encoded).__contains__, self.uuids))

    def _decoded(self, entry: Entry) -> Any:
        if entry.uuids:
            entry = replace(entry, value=renewed(entry.value, entry.uuids, self.uuids))
        if entry.outcome == "unrecordable":
            raise Unrecordable(entry.value)
        if entry.outcome == "raised":
            return decode_error(entry.value)
        if entry.outcome == "outage":
            return decode_outage(entry.value)
        return Reply(**entry.value) if self.request.direct else self._codec.decode(entry.value)

    def _unusable(self, error: Exception) -> str:
        what = f"{self.request.kind} {self.request.name}"
        if isinstance(error, Unrecordable) and self.request.direct:
            return (
                f"{what} replies in {error}, which cannot be recorded, so it was not sent. Call it "
                "through LangChain or with no stream, or run without --replay."
            )
        if isinstance(error, Unrecordable) and self.request.kind != "model":
            return f"the {error} from {what} cannot be replayed. Name it in [replay] live_tools."
        return f"the reply of {what} is unreadable ({describe(error)}). Record to a new file."

    @contextmanager
    def live(self) -> Iterator[None]:
        token, files = _running.set(self), collecting.set(self.opened)
        writes, heard = (
            writes_so_far(),
            store_listeners.set((*store_listeners.get(), self._used_store)),
        )
        try:
            with noting_commands(self.started):
                yield
            self.delegated |= self.request.kind == "tool" and writes_so_far() > writes
        except Exception as error:
            self._learn(error)
            self._failed(error)
            raise
        finally:
            _running.reset(token)
            collecting.reset(files)
            store_listeners.reset(heard)

    def _used_store(self) -> None:
        """In a test of memory, a tool that uses the store must do so in a replay too."""
        self.delegated |= self.request.kind != "model" and self._tape.case.tests_memory

    def returned(self, value: Any) -> Any:
        self.delegated |= _hands_on_messages(value)
        if not self.delegated:
            self._learn(value)
        self._keep("returned", lambda: self._encoded(value))
        return value

    def _learn(self, result: Any) -> None:
        whole = result if isinstance(result, Exception) else self._joined(result)
        self._tape.moments.learn(canonical(plain(whole)))

    def _joined(self, result: Any) -> Any:
        """A stream with its texts whole, and any other result as it is."""
        if isinstance(result, Reply):
            return result.joined() if result.parts[1:] else result
        return [reduce(add, result)] if self.request.content.get("streamed") and result else result

    def _encoded(self, value: Any) -> Any:
        if (joined := self._joined(value)) is not value:
            whole = self._encode(joined)
            # Chunks would hold the secret or the UUID in pieces.
            if self._tape.redacted(whole) != whole or self.repeats_uuid(whole):
                return whole
        return self._encode(value)

    def _encode(self, value: Any) -> Any:
        if self.request.direct and value.is_binary:
            raise Unrecordable(value.content_type)
        return plain(value) if self.request.direct else self._codec.encode(value)

    def _failed(self, error: Exception) -> None:
        if self.delegated:
            self._keep("delegated", lambda: None)
        elif isinstance(error, GraphInterrupt) and error.args[0]:
            self._questions.append(question := error.args[0][0].value)
            self._keep("interrupted", lambda: self._codec.encode(question))
        elif is_outage(error):
            self._tape.outages += [(self, error)] if self._entry is None else []
        # A tool that is only async raises the second, and is then called again.
        elif not (isinstance(error, GraphBubbleUp | NotImplementedError) or kind_of(error)):
            self._keep("raised", lambda: encode_error(error))

    def _keep(self, outcome: Outcome, encode: Callable[[], Any]) -> None:
        if self._entry is not None:
            return
        try:
            outcome, value = ("delegated", None) if self.delegated else (outcome, encode())
        except Unrecordable as error:
            outcome, value = "unrecordable", str(error)
        except RecursionError:
            outcome, value = "unrecordable", "circular value"
        self._tape.add(self, outcome, value)
