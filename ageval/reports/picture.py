"""The picture of a graph: both versions as one, with the traffic of each.

This module decides what is drawn. `html/drawing.py` and `mermaid.py` draw it.
"""

from collections import Counter, defaultdict, deque
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from math import sqrt

from ageval.analysis.causes import CauseGroup
from ageval.analysis.diff import Diff
from ageval.analysis.run import Run
from ageval.analysis.summary import Summary
from ageval.core.records import END, START, Edge
from ageval.reports import wording

MANY_EDGES = 44  # a picture with more is hard to take in at a glance
FOCUS_EDGES = 22  # so it opens on this many
MOST_EDGES = 400  # more take long to lay out, and cannot be followed by eye

_SIGN_BY_STATE = {"gained": "▲", "lost": "▼"}


@dataclass(frozen=True)
class GraphTraffic:
    """How often a node ran or an edge was taken: in one run, or before and now."""

    counts: tuple[float, ...]
    state: str  # added, removed, unreached, gained, lost or same

    @property
    def changed(self) -> bool:
        return self.state not in ("same", "unreached")

    @property
    def delta(self) -> float:
        return self.counts[-1] - self.counts[0]

    def __str__(self) -> str:
        """Return in words and signs all that the colour says."""
        if self.state == "unreached":
            return "never reached"
        if self.state == "same":
            return wording.count(self.counts[-1])
        if not any(self.counts):
            return f"{self.state}, never reached"
        sign = _SIGN_BY_STATE.get(self.state, self.state)
        return f"{sign} {wording.old_to_new(self.counts[0], self.counts[-1])}"


@dataclass(frozen=True)
class Node:
    """A node as it is drawn, with its traffic and what broke there."""

    name: str
    parent: str  # "" outside any subgraph
    traffic: GraphTraffic
    blamed: bool  # a cause names it
    broken: int  # the cases that those causes broke
    rerouted: int = 0  # the cases that fork there, if some of them do no worse
    raised: int = 0  # in a lone run, the cases that raised there

    @property
    def own_name(self) -> str:
        """Its name without those of the subgraphs around it."""
        return self.name.removeprefix(f"{self.parent}/") if self.parent else self.name

    @property
    def terminal(self) -> bool:
        """Whether it is the start or the end of a graph."""
        return self.own_name in (START, END)

    @property
    def label(self) -> str:
        return wording.node(self.own_name)

    @property
    def blame(self) -> str:
        """What went wrong here in a few words, or "" if nothing did."""
        if self.raised:
            return f"◆ raised {self.raised:,}"
        if not self.blamed:
            return ""
        if self.broken and self.rerouted:  # so the fork may be harmless
            return f"◆ rerouted {self.rerouted:,}"
        return f"◆ broke {self.broken:,}" if self.broken else "◆ cause"


@dataclass(frozen=True)
class Picture:
    """The nodes and the edges to draw."""

    nodes: dict[str, Node]
    edges: dict[Edge, GraphTraffic]
    # For each edge that a cause names, the most cases that one such cause broke.
    blamed: dict[Edge, int] = field(default_factory=dict)

    def children(self, parent: str) -> list[Node]:
        """Return the nodes directly inside a subgraph, or for "" those of the outer graph."""
        return [node for node in self.nodes.values() if node.parent == parent]

    def lineage(self, name: str) -> list[str]:
        """Return a node's name, and then those of the subgraphs around it."""
        names = []
        while name:
            names.append(name)
            name = self.nodes[name].parent
        return names

    @cached_property
    def _max_traffic(self) -> float:
        return max((max(traffic.counts) for traffic in self.edges.values()), default=0)

    def weight(self, traffic: GraphTraffic) -> float:
        """Return how busy an edge is, from 0 to 1. A square root keeps light traffic visible."""
        return sqrt(max(traffic.counts) / (self._max_traffic or 1))

    def reduced(self, limit: int) -> "Picture":
        """Return at most `limit` edges: those that matter most, each with a way in and out."""
        if len(self.edges) <= limit:
            return self
        ways_in = self._shortest_ways(forward=True)
        ways_out = self._shortest_ways(forward=False)
        kept: set[Edge] = set()
        for edge in sorted(self.edges, key=self._importance, reverse=True):
            source, target = edge
            route = {edge, *ways_in.get(source, ()), *ways_out.get(target, ())}
            if len(route) > limit // 2:  # it would crowd out all others
                route = {edge}
            if len(kept | route) > limit:
                break
            kept |= route

        names: set[str] = set()
        for source, target in kept:
            names.update(self.lineage(source), self.lineage(target))
        return Picture(
            {name: node for name, node in self.nodes.items() if name in names},
            {edge: traffic for edge, traffic in self.edges.items() if edge in kept},
        )

    def back_edges(self) -> set[Edge]:
        """Return the edges that close a loop, when the traffic is followed from the start."""
        # This is a depth-first search. The stack is popped from its end, so what comes last in
        # these two orders is followed first: a start, and the busiest edge.
        targets: dict[str, list[str]] = defaultdict(list)
        for source, target in sorted(self.edges, key=lambda edge: max(self.edges[edge].counts)):
            targets[source].append(target)
        stack = [(name, 0) for name in sorted(self.nodes, key=lambda name: name.endswith(START))]

        back: set[Edge] = set()
        seen: set[str] = set()
        trail: list[str] = []
        while stack:
            name, depth = stack.pop()
            if name in seen:
                continue
            seen.add(name)
            del trail[depth:]
            for target in targets[name]:
                if target in trail:
                    back.add((name, target))
                stack.append((target, depth + 1))
            trail.append(name)
        return back

    def _importance(self, edge: Edge) -> tuple[float, ...]:
        traffic = self.edges[edge]
        target = self.nodes[edge[1]]
        broken = max(self.blamed.get(edge, 0), target.broken) if any(traffic.counts) else 0
        return broken, target.blamed, traffic.changed, abs(traffic.delta), max(traffic.counts)

    def _shortest_ways(self, forward: bool) -> dict[str, list[Edge]]:
        """Return for each node the fewest edges from its graph's start, or else to its end.

        Among equally short ways, the busiest is taken.
        """
        neighbours: dict[str, list[tuple[str, Edge]]] = defaultdict(list)
        for edge in sorted(self.edges, key=lambda edge: -max(self.edges[edge].counts)):
            near, far = edge if forward else reversed(edge)
            neighbours[near].append((far, edge))

        terminal = START if forward else END
        queue = deque(name for name, node in self.nodes.items() if node.own_name == terminal)
        ways: dict[str, list[Edge]] = {name: [] for name in queue}
        while queue:
            name = queue.popleft()
            for neighbour, edge in neighbours[name]:
                if neighbour not in ways:
                    ways[neighbour] = [*ways[name], edge]
                    queue.append(neighbour)
        return ways


def build_picture(subject: Run | Diff) -> Picture:
    """Return the picture of a run's graph, or of both graphs of a diff."""
    if isinstance(subject, Diff):
        runs, causes, raised = [subject.old, subject.new], subject.causes, Counter[str]()
    else:
        runs, causes, raised = [subject], [], _errors_by_node(subject)
    whole = [run.summary for run in runs]
    shared = _summaries_of_shared_cases(runs)
    declared_edges = [set(run.manifest.structure.edges) for run in runs]
    declared_nodes = [set(run.manifest.structure.nodes) for run in runs]

    edges = {}
    for edge in sorted(set().union(*declared_edges, *(summary.edges for summary in whole))):
        edges[edge] = _traffic(
            counts=[summary.edges.get(edge, 0) for summary in shared],
            declared=[edge in declared for declared in declared_edges if declared],
            reached=any(edge in summary.edges for summary in whole),
        )

    broken_by_node, broken_by_edge = _broken_by_place(causes)
    broken_by_node.update(raised)
    rerouted = _harmless_forks(causes)
    names = set().union(*declared_nodes, *(summary.ledger for summary in whole), *edges)
    nodes = {}
    for name in sorted(names):
        traffic = _traffic(
            counts=[summary.ledger.get(name, {}).get("calls", 0) for summary in shared],
            declared=[name in declared for declared in declared_nodes if declared],
            reached=name.endswith((START, END)) or any(name in summary.ledger for summary in whole),
        )
        nodes[name] = Node(
            name,
            _find_parent(name, names),
            traffic,
            blamed=name in broken_by_node,
            broken=broken_by_node[name],
            rerouted=rerouted[name],
            raised=raised[name],
        )
    return Picture(nodes, edges, broken_by_edge)


def _summaries_of_shared_cases(runs: Sequence[Run]) -> list[Summary]:
    """Leave out the cases that one run lacks. As with cost, they are no gain or loss of traffic."""
    shared = runs[0].cases.keys() & runs[-1].cases.keys()
    return [run.summary if run.total == len(shared) else run.only(shared).summary for run in runs]


def _traffic(counts: list[float], declared: list[bool], reached: bool) -> GraphTraffic:
    """Classify a node or an edge. `declared` has an item for each run whose graph is known."""
    if declared == [False, True]:
        state = "added"
    elif declared == [True, False]:
        state = "removed"
    elif counts[-1] > counts[0]:
        state = "gained"
    elif counts[-1] < counts[0]:
        state = "lost"
    else:
        state = "same" if reached else "unreached"
    return GraphTraffic(tuple(counts), state)


def _find_parent(name: str, names: set[str]) -> str:
    """Return a node's subgraph, or "". A name may hold a slash, so only a known node counts."""
    parent = name.rpartition("/")[0]
    while parent and parent not in names:
        parent = parent.rpartition("/")[0]
    return parent


def _broken_by_place(causes: list[CauseGroup]) -> tuple[Counter[str], Counter[Edge]]:
    """Count the cases that broke at each node that a cause names, and on each edge of a fork.

    An edge gets the count of its worst cause.
    """
    by_node: Counter[str] = Counter()
    by_edge: Counter[Edge] = Counter()
    for group in causes:
        node = group.cause.node
        if node:
            by_node[node] += len(group.broken)
            for target in group.cause.old + group.cause.new:
                by_edge[node, target] = max(by_edge[node, target], len(group.broken))
    return by_node, by_edge


def _harmless_forks(causes: list[CauseGroup]) -> Counter[str]:
    """Count the cases that fork at each node, unless a cause there broke half of its cases."""
    harmful = {group.cause.node for group in causes if len(group.broken) * 2 >= len(group.cases)}
    forks: Counter[str] = Counter()
    for group in causes:
        node = group.cause.node
        if group.cause.kind == "route" and node and node not in harmful:
            forks[node] += len(group.cases)
    return forks


def _errors_by_node(run: Run) -> Counter[str]:
    errors: Counter[str] = Counter()
    for case_id, status in run.summary.not_passing.items():
        if status == "error":
            error = run.result(case_id).typical.error
            if error and error.node:
                errors[error.node] += 1
    return errors
