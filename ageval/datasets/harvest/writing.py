"""From a thread to a case that plays it again."""

import re
from collections.abc import Iterator
from typing import Any

from ageval.core.cases import Case
from ageval.core.diagnostics import Diagnostic, note
from ageval.core.redaction import MASK, Redactor
from ageval.core.values import canonical_json, to_plain
from ageval.datasets.harvest.behaviours import behaviours_of
from ageval.datasets.harvest.credentials import Credentials
from ageval.datasets.harvest.stubs import firm_arguments, stubs_for, unpacked
from ageval.datasets.harvest.threads import Thread, ToolCall, Turn

# What LangGraph, its server and the tracers add to a run's metadata. Headers have dashes,
# and OpenTelemetry's attributes dots.
_NOT_THE_USERS = re.compile(
    r"source|step|writes|parents|tags|created_by|run_attempt|is_langchain_root|counters_since.*"
    r"|(thread|run|graph|assistant|revision|session)_id|(ls|lc|checkpoint|lang[a-z]+)_.*|_.*|.*[-.].*",
    re.IGNORECASE,
)


def case_of(thread: Thread, name: str, source: str, redactor: Redactor) -> Case:
    """The thread is redacted in place."""
    behaviours = behaviours_of(thread)
    _redact(thread, redactor)
    turns = [{"input": turn.input, "checks": _checks(turn)} for turn in thread.turns]
    endings = {thread.turns[-1].ending} - {"done"}
    meta = {
        "source": redactor.text(source),
        "thread": thread.id,
        "observed": [_observed(turn) for turn in thread.turns],
        "behaviours": list(dict.fromkeys(each.key for each in behaviours)),
    }
    fields: dict[str, Any] = {
        "id": name,
        **({"turns": turns} if turns[1:] else turns[0]),
        "resume": [answer for turn in thread.turns for answer in turn.answers],
        "config": {"configurable": thread.metadata} if thread.metadata else None,
        "tags": ["observed", *endings],
        "meta": meta,
        "stubs": stubs_for(thread.made),
        "unstubbed": "refuse",
    }
    return Case(**fields)


def _redact(thread: Thread, redactor: Redactor) -> None:
    """All at once, so that a secret under a key is also masked where it is echoed."""
    thread.metadata = {k: v for k, v in thread.metadata.items() if not _NOT_THE_USERS.fullmatch(k)}
    config, credentials = to_plain(thread.metadata), Credentials()
    thread.metadata = credentials.mask(config)
    thread.credentials = sorted(set(map(redactor.text, credentials.paths)))
    echoes = credentials.texts | redactor.echoes(config)
    places: list[tuple[Any, str]] = [(thread, "id"), (thread, "metadata")]
    for turn in thread.turns:
        places += [(turn, name) for name in ("input", "answers", "error")]
        for call in turn.calls:
            call.result = unpacked(call.result)
            places += [(call, name) for name in ("args", "result", "raised", "answers")]
    masked = redactor.data([to_plain(getattr(*place)) for place in places], echoes)
    for (owner, name), value in zip(places, masked, strict=True):
        setattr(owner, name, value)


def _checks(turn: Turn) -> list[dict[str, Any]]:
    options: dict[str, Any] = {}
    if any(call.fate == "unsure" for call in turn.calls):
        options["asked"] = True
    if turn.ending in ("error", "unfinished"):
        options["match"] = "superset"  # a mended agent will go further
    seen = turn.calls if "asked" in options else turn.made
    calls = [_expected(call) for call in seen if not call.is_retriever]
    if turn.ending == "unfinished":  # nor should it have to repeat itself
        calls = list({canonical_json(call): call for call in calls}.values())
    checks: list[dict[str, Any]] = [{"tools": {"calls": calls, **options} if options else calls}]
    if turn.ending == "paused" and turn.last_node:
        checks.append({"paused_at": turn.last_node})
    elif turn.ending == "done" and turn.answers:
        checks.append({"paused_at": None})
    return checks


def _expected(call: ToolCall) -> Any:
    return {"name": call.name, "args": args} if (args := firm_arguments(call)) else call.name


def _observed(turn: Turn) -> str:
    """A turn in one line, for the person who reads the case."""
    names = [call.name + " (failed)" * call.failed for call in turn.made] or turn.nodes
    endings = {"done": "", "error": f", then {turn.error}"}
    return " → ".join(names) + endings.get(turn.ending, f", then {turn.ending}")


def notes_about(thread: Thread, case: Case) -> Iterator[Diagnostic]:
    """Say why the case may not go as its thread did. Each note is shown once, for all its cases."""
    if thread.turns[-1].ending in ("error", "unfinished"):
        text = "The thread went wrong, and its case repeats that until the agent is mended."
        yield note("thread_went_wrong", text)
    for call in thread.made:
        if call.fate == "handed_off":
            text = f"{call.name} is a hand-off, which no stub can do, so it really runs."
            yield note("hand_off_runs", text)
        elif call.steers:
            yield note(
                "stub_does_not_steer",
                f"{call.name} also changed the state or the route, and its stub does not. "
                "If it is harmless, make its rule {runs: true}.",
            )
        if call.answers:
            yield note(
                "stub_does_not_interrupt",
                f"An interrupt was answered while {call.name} ran, and its stub asks nothing. "
                "If a middleware asked, add the answer to `resume`.",
            )
    if thread.credentials:
        names = ", ".join(thread.credentials)
        text = f"These values of the config look like credentials, and were left out: {names}."
        yield note("credentials_left_out", text)
    if MASK in canonical_json(case.to_dict()):
        text = f"Something was redacted. Put a made-up value in place of {MASK}."
        yield note("case_redacted", text)
