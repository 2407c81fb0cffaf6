"""Finding the calls of a graph among the spans of a trace."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from ageval.datasets.harvest.traces.inputs import is_resumption
from ageval.datasets.harvest.traces.spans import Span


@dataclass(slots=True)
class Invocation:
    """One call of the outermost graph: with an input, or with the answer to an interrupt."""

    root: Span
    is_whole: bool = True

    @property
    def steps(self) -> list[int]:
        """The numbers of its supersteps, which go on through a thread. None if nodes are unseen."""
        return sorted({child.step for child in self.root.children if child.namespace})

    @property
    def is_first(self) -> bool:
        """Whether it began with no checkpoint."""
        return min(self.steps, default=2) <= 1 and not is_resumption(self.root.input)

    @property
    def owner(self) -> str:
        """Its thread or session, or else its trace."""
        root = self.root
        names = (root.metadata.get("thread_id"), root.session, root.metadata.get("session_id"))
        return str(next((name for name in names if name not in (None, "")), root.trace))


def invocations_in(spans: Iterable[Span]) -> Iterator[Invocation]:
    by_id = {span.id: span for span in spans}  # exports may overlap
    tops: list[Span] = []
    for span in sorted(by_id.values(), key=lambda each: (each.step, each.start)):
        (by_id[span.parent].children if span.parent in by_id else tops).append(span)
    graphs = [graph for top in tops if not top.namespace for graph in _graphs_in(top)]
    strays = [top for top in tops if top.namespace]  # their parents are missing
    bare = [top for top in tops if not top.parent and top.kind == "chain" and top.input]
    return (Invocation(root, not strays) for root in graphs or strays[:1] or bare[:1])


def _graphs_in(span: Span) -> Iterator[Span]:
    """A request's span, or a function of the user's, may be around a graph."""
    if any(child.namespace for child in span.children):
        yield span
    else:
        for child in span.children:
            yield from _graphs_in(child)
