"""A file of traces as traffic."""

import sqlite3
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

from ageval.errors import AgevalError
from ageval.harvesting.threads import DAMAGE, Progress, Traffic
from ageval.harvesting.traces import langfuse, langsmith, otlp
from ageval.harvesting.traces.reading import thread_of
from ageval.harvesting.traces.records import records_in
from ageval.harvesting.traces.spans import Span
from ageval.harvesting.traces.spool import Spool
from ageval.importers.kinds import Kind, encoding_of
from ageval.values import plural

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
    damaged: list[None] = []
    with closing(Spool()) as spool:
        try:
            spool.fill(_spans(path, kind, damaged, progress))
        except sqlite3.OperationalError as error:
            raise AgevalError(
                f"The spans of {path} cannot be sorted on disk: {error}. Set TMPDIR to a folder "
                "with as much room as the file takes."
            ) from None
        usual_key = max(spool.input_keys, key=spool.input_keys.__getitem__, default=None)
        yield Traffic(
            path.name,
            list(spool.threads),
            lambda name: thread_of(name, spool.read(name), usual_key),
            list(_warnings(spool, len(damaged))),
        )


def _spans(
    path: Path, kind: Kind, damaged: list[None], progress: Progress | None
) -> Iterator[Span]:
    size = path.stat().st_size
    with path.open("rb", buffering=0) as file:
        for record in records_in(file, encoding_of(path)):
            try:
                yield from [_checked(span) for span in READERS[kind](record)]
            except DAMAGE:
                damaged.append(None)
            if progress:
                progress("MB", file.tell() >> 20, size >> 20)


def _checked(span: Span) -> Span:
    """A value of the wrong type must fail here, where it costs one record and not the file."""
    texts = (span.trace, span.id, span.parent or "", span.name, span.error, span.session or "")
    "".join(texts).encode()
    span.metadata = {k: v for k, v in span.metadata.items() if not isinstance(v, dict | list)}
    span.metadata["langgraph_step"] = span.step
    span.shrink()
    return span


def _warnings(spool: Spool, damaged: int) -> Iterator[str]:
    if damaged:
        yield f"The file is damaged or cut short in {plural(damaged, 'place')}. The rest was read."
    if not spool.threads:
        yield _NO_GRAPH
    if spool.without_nodes:
        yield (
            f"No nodes are seen in {plural(spool.without_nodes, 'trace')}, so only messages tell "
            "what happened there. Export the child runs or observations too."
        )
