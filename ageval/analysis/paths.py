"""Paths through a graph: an attempt's supersteps, the edges that it took, and renamed nodes."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace

from ageval.core.records import END, START, Attempt, Edge, Step, Structure
from ageval.core.values import nfc


@dataclass(slots=True)
class Visit:
    """A step, with the supersteps of the graphs that it invoked."""

    step: Step
    inner: list["Superstep"] = field(default_factory=list)


Superstep = list[Visit]  # the steps that ran in parallel


def supersteps(steps: Iterable[Step]) -> list[Superstep]:
    """Arrange an attempt's flat list of steps as a tree, and return its top level."""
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


def node_names(superstep: Superstep) -> list[str]:
    return [visit.step.node for visit in superstep]


def matches_node(node: str, name: str) -> bool:
    """Return whether a name that a user wrote means this node, or a subgraph that holds it.

    `review` names that node at any depth, and so does `team/review`.
    """
    return f"/{name}/" in f"/{nfc(node)}/"


def qualify_node(parent: str, name: str) -> str:
    """Return the full name of a node in a subgraph. The top graph is the parent ""."""
    return f"{parent}/{name}" if parent else name


class DeclaredEdges:
    """A graph's declared edges, for telling which of them can explain the steps that ran."""

    def __init__(self, structure: Structure) -> None:
        self.declared = set(structure.edges)
        self.plain = self.declared - set(structure.conditional)  # those that no router chooses
        self.open_routers = set(structure.open_routers)

    def sources(self, node: str, previous: Sequence[str]) -> list[str]:
        """Return the nodes of the previous superstep that may have led to a node."""
        candidates = list(dict.fromkeys(previous))
        if declared := [source for source in candidates if (source, node) in self.declared]:
            return declared
        if routers := [source for source in candidates if source in self.open_routers]:
            return routers
        return candidates if len(candidates) == 1 else []

    def edges_taken(self, level: list[Superstep], parent: str = "") -> Iterator[Edge]:
        """Yield each edge that these supersteps took, and then those inside their subgraphs."""
        for invocation in split_invocations(level):
            yield from self._edges_in_invocation(invocation, parent)
        for superstep in level:
            for visit in superstep:
                yield from self.edges_taken(visit.inner, visit.step.node)

    def _edges_in_invocation(self, invocation: list[Superstep], parent: str) -> Iterator[Edge]:
        previous = [qualify_node(parent, START)]
        end = qualify_node(parent, END)
        pending: set[Edge] = set()  # a join or a deferred node runs supersteps after its source
        for superstep in invocation:
            pending |= {(source, target) for source, target in self.plain if source in previous}
            if superstep[0].step.order != "resumed":
                edges = self._edges_into(node_names(superstep), previous, pending)
                pending -= set(edges)
                yield from edges
                yield from self._ended_branches(previous, end, edges)
            previous = [visit.step.node for visit in superstep if visit.step.ended == "returned"]
        # A plain edge onwards means that a limit or an interrupt stopped the graph, not its end.
        stopped = {source for source, target in self.plain if target != end}
        for node in previous:
            if node not in stopped:
                yield node, end

    def _edges_into(self, nodes: list[str], previous: list[str], pending: set[Edge]) -> list[Edge]:
        edges = []
        for node in nodes:
            edges += [(source, node) for source in self.sources(node, previous)]
        delayed = [(source, target) for source, target in pending - set(edges) if target in nodes]
        return edges + sorted(delayed)

    def _ended_branches(self, previous: list[str], end: str, taken: list[Edge]) -> Iterator[Edge]:
        """Yield the last edge of each branch that ended while others went on."""
        for node in previous:
            edge = (node, end)
            went_on = any(source == node for source, _ in taken)
            if edge in self.plain or (edge in self.declared and not went_on):
                yield edge


def split_invocations(level: list[Superstep]) -> list[list[Superstep]]:
    """Split the supersteps of a graph that was invoked several times, as in a conversation."""
    invocations: list[list[Superstep]] = []
    for superstep in level:
        if superstep[0].step.order == "first" or not invocations:
            invocations.append([])
        invocations[-1].append(superstep)
    return invocations


class NodeRenames:
    """The new names of an old graph's nodes.

    A node was renamed if it is gone, and exactly one new node has all of its edges. Comparisons
    apply the new names to the old side, so that a rename hides no other change.
    """

    def __init__(self, old: Structure, new: Structure) -> None:
        self._new_names: dict[str, str] = {}
        # A subgraph's nodes take its new name with them, so outer nodes are matched first.
        for depth in sorted({node.count("/") for node in old.nodes}):
            renamed = self.apply_to_structure(old)
            removed = _unmatched_nodes_by_edges(renamed, new, depth)
            added = _unmatched_nodes_by_edges(new, renamed, depth)
            for edges, nodes in removed.items():
                if len(nodes) == 1 and len(added.get(edges, ())) == 1:
                    self._new_names[nodes[0]] = added[edges][0]

    def _rename(self, node: str) -> str:
        parent, _, name = node.rpartition("/")
        if parent:
            node = f"{self._rename(parent)}/{name}"
        return self._new_names.get(node, node)

    def apply_to_structure(self, old: Structure) -> Structure:
        rename = self._rename
        return Structure(
            tuple(map(rename, old.nodes)),
            tuple((rename(source), rename(target)) for source, target in old.edges),
            tuple((rename(source), rename(target)) for source, target in old.conditional),
            tuple(map(rename, old.open_routers)),
            {rename(parent): keys for parent, keys in old.state_keys.items()},
        )

    def apply_to_attempt(self, old: Attempt) -> Attempt:
        if not self._new_names:
            return old
        steps = tuple(replace(step, node=self._rename(step.node)) for step in old.steps)
        error = old.error
        if error and error.node:
            error = replace(error, node=self._rename(error.node))
        return replace(old, steps=steps, error=error)


def _unmatched_nodes_by_edges(
    graph: Structure, other: Structure, depth: int
) -> dict[object, list[str]]:
    """Group the nodes at a depth that only `graph` has, by their parent and their edges."""
    unmatched = set(graph.nodes) - set(other.nodes)
    groups: dict[object, list[str]] = defaultdict(list)
    for node in sorted(unmatched):
        if node.count("/") == depth:
            edges = [_anonymize_edge(edge, node, unmatched) for edge in graph.edges if node in edge]
            parent = node.rpartition("/")[0]
            groups[parent, tuple(sorted(edges))].append(node)
    return groups


def _anonymize_edge(edge: Edge, node: str, unmatched: Collection[str]) -> tuple[str, ...]:
    """Return an edge of a node without the names that the two graphs do not share."""
    ends = []
    for end in edge:
        if end == node:
            ends.append(".")
        elif end in unmatched:
            ends.append("?")
        else:
            ends.append(end)
    return tuple(ends)
