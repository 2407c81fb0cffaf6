"""An attempt's steps as supersteps, and the edges that led from each to the next."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field

from ageval.core.records import END, START, Edge, Step, Structure
from ageval.core.values import nfc


@dataclass(slots=True)
class Visit:
    """A step, with the supersteps of the graphs that it invoked."""

    step: Step
    inner: list["Superstep"] = field(default_factory=list)


Superstep = list[Visit]


def supersteps(steps: Iterable[Step]) -> list[Superstep]:
    levels: list[list[Superstep]] = [[]]
    for step in steps:
        if step.aside:
            continue
        del levels[step.depth + 1 :]
        visit, level = Visit(step), levels[-1]
        if step.order == "beside" and level:
            level[-1].append(visit)
        else:
            level.append([visit])
        levels.append(visit.inner)
    return levels[0]


def is_or_holds(node: str, name: str) -> bool:
    """`review` names that node at any depth, and so does `team/review`."""
    return f"/{name}/" in f"/{nfc(node)}/"


def names(superstep: Superstep) -> list[str]:
    return [visit.step.node for visit in superstep]


def within(parent: str, name: str) -> str:
    return f"{parent}/{name}" if parent else name


class Wiring:
    """A graph's declared edges, for telling which of them can explain what ran."""

    def __init__(self, structure: Structure) -> None:
        self.declared = set(structure.edges)
        self.plain = self.declared - set(structure.conditional)
        self.open_routers = set(structure.open_routers)

    def sources(self, node: str, before: Sequence[str]) -> list[str]:
        """Those of the superstep before that may have led to a node."""
        before = list(dict.fromkeys(before))
        declared = [source for source in before if (source, node) in self.declared]
        undeclared = [source for source in before if source in self.open_routers]
        return declared or undeclared or (before if len(before) == 1 else [])

    def edges_taken(self, level: list[Superstep], parent: str = "") -> Iterator[Edge]:
        for invocation in _invocations(level):
            yield from self._edges_of(invocation, parent)
        for superstep in level:
            for visit in superstep:
                yield from self.edges_taken(visit.inner, visit.step.node)

    def _edges_of(self, invocation: list[Superstep], parent: str) -> Iterator[Edge]:
        before = [within(parent, START)]
        waiting: set[Edge] = set()  # a join or a deferred node runs supersteps after its source
        for superstep in invocation:
            waiting |= {edge for edge in self.plain if edge[0] in before}
            if superstep[0].step.order != "resumed":
                edges = [edge for node in names(superstep) for edge in self._into(node, before)]
                edges += sorted(e for e in waiting - set(edges) if e[1] in names(superstep))
                waiting -= set(edges)
                yield from edges
                yield from self._ends(before, parent, edges)
            before = [visit.step.node for visit in superstep if visit.step.ended == "returned"]
        # A plain edge onwards means that a limit or an interrupt stopped the graph, not its end.
        end = within(parent, END)
        stopped = {source for source, target in self.plain if target != end}
        yield from ((node, end) for node in before if node not in stopped)

    def _into(self, node: str, before: list[str]) -> list[Edge]:
        return [(source, node) for source in self.sources(node, before)]

    def _ends(self, before: list[str], parent: str, taken: list[Edge]) -> Iterator[Edge]:
        """The branches that ended while others went on."""
        for node in before:
            edge = (node, within(parent, END))
            went_on = any(source == node for source, _ in taken)
            if edge in self.plain or (edge in self.declared and not went_on):
                yield edge


def _invocations(level: list[Superstep]) -> list[list[Superstep]]:
    invocations: list[list[Superstep]] = []
    for superstep in level:
        if superstep[0].step.order == "first" or not invocations:
            invocations.append([])
        invocations[-1].append(superstep)
    return invocations
