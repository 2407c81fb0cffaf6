"""One call on a tape: answering it as it was recorded, or making it and noting how it ended."""

import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import reduce, wraps
from operator import add
from typing import TYPE_CHECKING, Any

from langchain_core.messages import BaseMessage
from langgraph import types
from langgraph.errors import GraphBubbleUp, GraphInterrupt
from langgraph.pregel import Pregel
from langgraph.types import interrupt

from ageval.calls.chain import store_listeners
from ageval.calls.clients.replies import Reply
from ageval.calls.outages import is_outage, kind_of
from ageval.calls.recording.commands import Command, noting_commands
from ageval.calls.recording.encoding import Codec, Unrecordable, decode_error, encode_error
from ageval.calls.recording.file import (
    Entry,
    Outcome,
)
from ageval.calls.recording.moments import renewed
from ageval.calls.recording.outages import decode_outage
from ageval.calls.requests import Request
from ageval.compat import current_config, writes_so_far
from ageval.errors import describe
from ageval.following import AttemptVar, borrows, turn
from ageval.opened_files import collecting
from ageval.values import MISSING, canonical, plain

if TYPE_CHECKING:
    from ageval.calls.recording.tape import Tape

# The call that is being made, inside which others may be.
running: AttemptVar["Exchange | None"] = AttemptVar("ageval_exchange", None)

_TASK_ID = re.compile(r":[^|]*")


class Exchange:
    """One call on a tape: ask for its `answer`, and if there is none, make it inside `live`."""

    def __init__(self, tape: "Tape", request: Request) -> None:
        self._tape, self.request = tape, request
        self._codec = Codec(request.call_id, lenient=request.kind == "model")
        metadata = current_config().get("metadata") or {}
        task = metadata.get("langgraph_checkpoint_ns", "")
        sent = [str(each) for each in metadata.get("langgraph_path", ()) if type(each) is int]
        self.place = " ".join([_TASK_ID.sub("", task), *sent])
        self.turn = turn()
        self.digest, self.asked = tape.identities.identify(request)
        self._questions = tape.questions.setdefault((self.digest, task), [])
        if self._questions:  # what it does after an interrupt depends on the answers
            self.digest, self.asked = tape.identities.identify(
                request, resume=plain(tape.case.resume)
            )
        self.uuids = tape.identities.moments.fresh_uuids(canonical(request.content))
        self.stale: list[str] = []  # why a recorded result was passed over
        self.opened: set[str] = set()
        self.started: set[Command] = set()
        self.repeat, self._entry = tape.take(self)
        self.delegated = False

    def answer(self) -> Any:
        """Return or raise as the call did. `MISSING` means that it must be made."""
        entry, records = self._entry, self._tape.replay.records
        if entry is None:
            was_unseen = self.request.direct or borrows()
            never_had = was_unseen and not self._tape.replay.recording.is_complete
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
        token, files = running.set(self), collecting.set(self.opened)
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
            running.reset(token)
            collecting.reset(files)
            store_listeners.reset(heard)

    def _used_store(self, *_: object) -> None:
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
        self._tape.identities.moments.learn(canonical(plain(whole)))

    def _joined(self, result: Any) -> Any:
        """A stream with its texts whole, and any other result as it is."""
        if isinstance(result, Reply):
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


# A tool that runs a graph has steps of its own, so it must run again to be replayed.
for _name in ("stream", "astream"):
    setattr(Pregel, _name, _noting(getattr(Pregel, _name)))
