"""Runs, as LangSmith's client sends and lists them, and as its command line exports them."""

from collections.abc import Iterator
from typing import Any

from ageval.datasets.harvest.errors import error_in
from ageval.datasets.harvest.traces.spans import KINDS, Span, parsed


def spans_in(run: dict[str, Any], trace: str | None = None) -> Iterator[Span]:
    own = run.get("id") or run["run_id"]
    trace = run.get("trace_id") or trace or own
    extra, made = parsed(run.get("extra")) or {}, parsed(run.get("outputs"))
    yield Span(
        trace,
        own,
        run.get("parent_run_id") or None,
        str(run.get("start_time")),
        run["name"],
        KINDS.get(run["run_type"], "chain"),
        extra.get("metadata") or run.get("metadata") or run.get("custom_metadata") or {},
        parsed(run.get("inputs")),
        made["output"] if isinstance(made, dict) and list(made) == ["output"] else made,
        error_in(run["error"]) if run.get("error") else "",
        has_ended=bool(run.get("end_time", True)),
    )
    for child in run.get("child_runs") or ():
        yield from spans_in(child, trace)
