"""Runs, as LangSmith's client sends and lists them."""

from collections.abc import Iterator
from typing import Any

from ageval.harvesting.errors import error_in
from ageval.harvesting.traces.spans import KINDS, Span, parsed


def spans_in(run: dict[str, Any], trace: str | None = None) -> Iterator[Span]:
    trace = run.get("trace_id") or trace or run["id"]
    made = parsed(run.get("outputs"))
    yield Span(
        trace,
        run["id"],
        run.get("parent_run_id"),
        str(run.get("start_time")),
        run["name"],
        KINDS.get(run["run_type"], "chain"),
        (parsed(run.get("extra")) or {}).get("metadata") or run.get("metadata") or {},
        parsed(run.get("inputs")),
        made["output"] if isinstance(made, dict) and list(made) == ["output"] else made,
        error_in(run["error"]) if run.get("error") else "",
        has_ended=bool(run.get("end_time", True)),
    )
    for child in run.get("child_runs") or ():
        yield from spans_in(child, trace)
