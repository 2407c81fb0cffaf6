"""A file of traces as traffic."""

import sqlite3
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ageval.core.diagnostics import Diagnostic, note
from ageval.core.errors import AgevalError
from ageval.core.values import plural
from ageval.datasets.harvest.threads import DAMAGE, Progress, Thread, Traffic, Unusable
from ageval.datasets.harvest.traces import langfuse, langsmith, otlp
from ageval.datasets.harvest.traces.invocations import Invocation
from ageval.datasets.harvest.traces.reading import thread_of
from ageval.datasets.harvest.traces.records import records_in
from ageval.datasets.harvest.traces.spans import Span
from ageval.datasets.harvest.traces.spool import Spool
from ageval.datasets.importers.kinds import Kind, encoding_of

READERS: dict[Kind, Callable[[Any], Iterator[Span]]] = {
    Kind.OTLP: otlp.spans_in,
    Kind.LANGSMITH: langsmith.spans_in,
    Kind.LANGFUSE: langfuse.spans_in,
}
_NO_GRAPH = (
    "No span is a graph's, with its input. OpenTelemetry's own GenAI spans have no nodes, and no "
    "content unless it is switched on. Use OpenInference, OpenLLMetry, Langfuse or LangSmith."
)


@contextmanager
def open_traces(path: Path, kind: Kind, progress: Progress | None) -> Iterator[Traffic]:
    scan = _Scan(path, kind, progress)
    with closing(Spool()) as spool:
        try:
            spool.fill(scan.spans())
            spool.sort(scan.cut_trace)
        except sqlite3.OperationalError as error:
            raise AgevalError(
                f"The spans of {path} cannot be sorted on disk: {error}. Set TMPDIR to a folder "
                "with as much room as the file takes."
            ) from None
        usual_key = max(spool.input_keys, key=spool.input_keys.__getitem__, default=None)

        def read(name: str) -> Thread:
            invocations = spool.read(name)
            if spool.with_nodes and not any(
                each.steps or not each.is_whole for each in invocations
            ):
                raise Unusable("it shows no node, so it may be no graph's")
            return thread_of(name, invocations, usual_key)

        yield Traffic(path.name, list(spool.threads), read, list(_notes(spool, scan.damaged)))


@dataclass
class _Scan:
    """One pass through a file, which notes its damage."""

    path: Path
    kind: Kind
    progress: Progress | None
    damaged: int = 0  # places
    cut_trace: str | None = None  # the last, if the file breaks off after it

    def spans(self) -> Iterator[Span]:
        size, latest = self.path.stat().st_size, None
        with self.path.open("rb", buffering=0) as file:
            for record in records_in(file, encoding_of(self.path)):
                try:
                    spans = [_checked(span) for span in READERS[self.kind](record)]
                except DAMAGE:
                    self.damaged, self.cut_trace = self.damaged + 1, latest
                else:
                    latest, self.cut_trace = spans[-1].trace, None
                    yield from spans
                if self.progress:
                    self.progress("MB", file.tell() >> 20, size >> 20)


def _checked(span: Span) -> Span:
    """A value of the wrong type must fail here, where it costs one record and not the file."""
    texts = (span.trace, span.id, span.parent or "", span.name, span.error, span.session or "")
    "".join([*texts, span.start, Invocation(span).owner]).encode()
    span.start = span.start.removesuffix("Z")  # or 1.5Z would come after 1.52Z
    span.metadata = {k: v for k, v in span.metadata.items() if not isinstance(v, dict | list)}
    span.metadata["langgraph_step"] = span.step
    span.shrink()
    return span


def _notes(spool: Spool, damaged: int) -> Iterator[Diagnostic]:
    if damaged:
        text = f"The file is damaged or cut short in {plural(damaged, 'place')}. The rest was read."
        yield note("traffic_damaged", text)
    if not spool.threads:
        yield note("traffic_without_graph", _NO_GRAPH)
    elif not spool.with_nodes:
        yield note(
            "traffic_without_nodes",
            "No nodes are seen, so only messages tell what happened. "
            "Export the child runs or observations too, with their metadata.",
        )
