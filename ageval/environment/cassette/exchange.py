"""One call on a tape: answering it as it was recorded, or making it and noting how it ended."""

import re
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import cached_property, partial, reduce, wraps
from operator import add
from typing import TYPE_CHECKING, Any

from langchain_core.messages import BaseMessage
from langgraph import types
from langgraph.errors import GraphBubbleUp, GraphInterrupt
from langgraph.pregel import Pregel
from langgraph.types import interrupt

from ageval.core.compat import current_config, writes_so_far
from ageval.core.errors import describe_error
from ageval.core.values import MISSING, canonical_json, to_plain
from ageval.environment.cassette import store_use
from ageval.environment.cassette.dependencies import CallInputs
from ageval.environment.cassette.encoding import Codec, Unrecordable, decode_error, encode_error
from ageval.environment.cassette.file import Entry, Outcome
from ageval.environment.cassette.misses import Miss
from ageval.environment.cassette.moments import renewed
from ageval.environment.cassette.observer import Activity
from ageval.environment.cassette.outages import decode_outage
from ageval.environment.cassette.state import message_ids
from ageval.instrument.context import note_if_borrowed, thread_start_number
from ageval.instrument.following import AttemptVar
from ageval.instrument.outages import is_outage, outage_kind
from ageval.instrument.provider_http import HttpReply
from ageval.instrument.requests import Request

if TYPE_CHECKING:
    from ageval.environment.cassette.tape import Cassette

# The call that is being made, inside which others may be.
running: AttemptVar["Exchange | None"] = AttemptVar("ageval_exchange", None)

_TASK_ID = re.compile(r":[^|]*")


class Exchange:
    """One call on a tape: ask for its `answer`, and if there is none, make it inside `live`."""

    def __init__(self, tape: "Cassette", request: Request) -> None:
        self._tape, self.request = tape, request
        self._is_effect, self._outer = tape.is_effect(request), running.get()
        self._codec = Codec(request.call_id, request.kind == "model", message_ids(request))
        metadata = current_config().get("metadata") or {}
        task = metadata.get("langgraph_checkpoint_ns", "")
        sent = [str(each) for each in metadata.get("langgraph_path", ()) if type(each) is int]
        self.place = " ".join([_TASK_ID.sub("", task), *sent])
        self.turn = thread_start_number()
        self.digest, self.asked = tape.identities.identify(request)
        self._questions = tape.questions.setdefault((self.digest, task), [])
        if self._questions:  # what it does after an interrupt depends on the answers
            self.digest, self.asked = tape.identities.identify(
                request, resume=to_plain(tape.case.resume)
            )
        self.uuids = tape.identities.moments.fresh_uuids(canonical_json(request.content))
        self.stale: Miss | None = None  # why a recorded result was passed over
        self.activity = Activity()
        self.delegated = False  # it made calls of its own, or used what a replay cannot supply
        self._wrote_state = False
        self.inside: dict[str, Any] = {}  # the fields of its entry that say what it did inside
        self._inner: Callable[[], dict[str, Any] | None] = lambda: None
        self._inner_replies: list[tuple[str, int]] = []
        self._store: list[tuple[Any, Any]] = []  # operations, each with the values that it found
        self._outages_before = len(tape.outages)
        self.repeat, self._entry = tape.take(self)
        self._note_reply(self.digest, self.repeat)

    @cached_property
    def inputs(self) -> CallInputs:
        identities = self._tape.identities
        return CallInputs(self.request, identities.case_digest, identities.digest_data)

    def _note_reply(self, request: str, repeat: int) -> None:
        if self._outer:
            self._outer._inner_replies.append((request, repeat))
            self._outer._note_reply(request, repeat)

    def runs_again(self, entry: Entry) -> bool:
        """Return whether it runs in a replay, with the calls inside it replayed one by one."""
        return not self._is_effect and (entry.outcome == "delegated" or entry.delegates)

    def answer(self) -> Any:
        """Return or raise as the call did. `MISSING` means that it must be made."""
        entry, records = self._entry, self._tape.replay.records
        if entry is None:
            return MISSING if records or self._is_left_live() else self._tape.refuse(self)
        if self.runs_again(entry):
            return MISSING
        if entry.uuids:
            parts = renewed([entry.value, entry.inner, entry.store], entry.uuids, self.uuids)
            entry = replace(entry, value=parts[0], inner=parts[1], store=parts[2])
        try:
            value = self._decoded(entry)
            store = self._codec.decode(entry.store or [])
        except (Unrecordable, LookupError, TypeError, ValueError, ArithmeticError) as error:
            return MISSING if records else self._tape.refuse(self, self._unusable(error))
        for question in self._questions:  # take the answers that the tool took
            interrupt(question)
        self._repeat_inside(entry, store)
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

    def _is_left_live(self) -> bool:
        """Return whether it is a call of a kind that format 1 left out, and has no effect."""
        was_unseen = self.request.direct or note_if_borrowed()
        if self._tape.replay.recording.is_complete or self._is_effect or self.stale:
            return False
        return was_unseen

    def _repeat_inside(self, entry: Entry, store: list[Any]) -> None:
        """Do what a tool did to the attempt besides returning, without running it."""
        for operation, found in store:
            if self._tape.identities.digest_data(store_use.repeat(operation)) != found:
                reason = f"tool {self.request.name} finds other items in the store than it did."
                self._tape.refuse(self, f"{reason} Run with --record, which runs it again.")
        self._tape.skip(entry.inner_replies)
        if entry.inner and self._tape.inner_calls:
            self._tape.inner_calls.restore(self.request.name, entry.inner)

    def repeats_uuid(self, encoded: Any) -> bool:
        """Whether a result holds one of the request's fresh UUIDs, as a model's choice may."""
        return bool(self.uuids) and any(map(canonical_json(encoded).__contains__, self.uuids))

    def _decoded(self, entry: Entry) -> Any:
        if entry.outcome == "unrecordable":
            raise Unrecordable(entry.value)
        if entry.outcome == "raised":
            return decode_error(entry.value)
        if entry.outcome == "outage":
            return decode_outage(entry.value)
        return HttpReply(**entry.value) if self.request.direct else self._codec.decode(entry.value)

    def _unusable(self, error: Exception) -> str:
        what = f"{self.request.kind} {self.request.name}"
        if isinstance(error, Unrecordable) and self.request.direct:
            return (
                f"{what} replies in {error}, which cannot be recorded, so it was not sent. Call it "
                "through LangChain or with no stream, or run without --replay."
            )
        if isinstance(error, Unrecordable) and self.request.kind != "model":
            return f"the {error} from {what} cannot be replayed. Name it in [replay] live_tools."
        return f"the reply of {what} is unreadable ({describe_error(error)}). Record to a new file."

    @contextmanager
    def live(self) -> Iterator[None]:
        try:
            with ExitStack() as stack:
                stack.callback(running.reset, running.set(self))
                if self.request.kind != "model":
                    self._watch_tool(stack)
                yield
        except Exception as error:
            self._learn(error)
            self._failed(error)
            raise

    def _watch_tool(self, stack: ExitStack) -> None:
        stack.enter_context(self._tape.tools.observing(self.activity))
        stack.enter_context(store_use.listening(self._used_store))
        if self.request.kind == "tool":
            stack.callback(self._note_writes, writes_so_far())
        if self._tape.inner_calls:
            self._inner = stack.enter_context(self._tape.inner_calls.capturing())

    def _note_writes(self, before: int) -> None:
        self._wrote_state = writes_so_far() > before
        self.delegated |= self._wrote_state

    def _used_store(self, operation: Any, result: Any) -> None:
        """In a test of memory, a look-up that uses the store does so in a replay too."""
        self.delegated |= self._tape.case.tests_memory
        self._store.append(
            (operation, self._tape.identities.digest_data(store_use.found_in(result)))
        )

    def returned(self, value: Any) -> Any:
        self.delegated |= _hands_on_messages(value)
        if not self._runs_in_replay:
            self._learn(value)
        self._keep("returned", lambda: self._encoded(value))
        return value

    @property
    def _runs_in_replay(self) -> bool:
        return self.delegated and not self._is_effect

    def _learn(self, result: Any) -> None:
        whole = result if isinstance(result, Exception) else self._joined(result)
        self._tape.identities.moments.learn(canonical_json(to_plain(whole)))

    def _joined(self, result: Any) -> Any:
        """A stream with its texts whole, and any other result as it is."""
        if isinstance(result, HttpReply):
            return result.joined() if result.parts[1:] else result
        return [reduce(add, result)] if self.request.content.get("streamed") and result else result

    def _encoded(self, value: Any) -> Any:
        if (joined := self._joined(value)) is not value:
            whole = self._encode(joined)
            # Chunks would hold the secret or the UUID in pieces.
            if self._tape.identities.redacted(whole) != whole or self.repeats_uuid(whole):
                return whole
        return self._encode(value)

    def _encode(self, value: Any) -> Any:
        if self.request.direct and value.is_binary:
            raise Unrecordable(value.content_type)
        return to_plain(value) if self.request.direct else self._codec.encode(value)

    def _failed(self, error: Exception) -> None:
        if self._runs_in_replay:
            self._keep("delegated", lambda: None)
        elif isinstance(error, GraphInterrupt) and error.args[0]:
            self._questions.append(question := error.args[0][0].value)
            self._keep("interrupted", lambda: self._codec.encode(question))
        elif is_outage(error):
            self._tape.outages += [(self, error)] if self._entry is None else []
            self.inside = self._take_inside()
        # A tool that is only async raises the second, and is then called again.
        elif not (isinstance(error, GraphBubbleUp | NotImplementedError) or outage_kind(error)):
            self._keep("raised", lambda: encode_error(error))

    def _take_inside(self) -> dict[str, Any]:
        replies = tuple(self._inner_replies)
        return {"inner": self._inner(), "inner_replies": replies, "delegates": self.delegated}

    def _keep(self, outcome: Outcome, encode: Callable[[], Any]) -> None:
        if self._entry is not None:
            return
        if self._runs_in_replay:
            self._tape.add(self, "delegated")
            return
        self.inside = self._take_inside()
        inner = self.inside["inner"]
        if inner and inner["refused"]:  # the attempt is unscored, whatever the tool made of that
            return
        try:
            if self._wrote_state:
                raise Unrecordable("write to the graph's state")
            value = encode()
            self.inside["store"] = self._codec.encode([list(each) for each in self._store]) or None
        except Unrecordable as error:
            outcome, value = "unrecordable", str(error)
        except RecursionError:
            outcome, value = "unrecordable", "circular value"
        add = partial(self._tape.add, self, outcome, value)
        if inner and len(self._tape.outages) > self._outages_before:
            self._tape.provisional.append(add)
        else:
            add()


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


def note_inner_call() -> None:
    if outer := running.get():
        outer.delegated = True


def _noting(method: Callable[..., Any]) -> Callable[..., Any]:
    @wraps(method)
    def noted(*args: Any, **kwargs: Any) -> Any:
        note_inner_call()
        return method(*args, **kwargs)

    return noted


# A look-up that runs a graph has steps of its own, so it runs again in a replay.
for _name in ("stream", "astream"):
    setattr(Pregel, _name, _noting(getattr(Pregel, _name)))
