"""Both versions of a graph as one, with the traffic of each. The HTML and Mermaid draw it."""

from collections import Counter, defaultdict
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
FOCUS_EDGES = 22  # so it opens on these
MOST_EDGES = 400  # more take long to lay out, and cannot be followed by eye

_MARKS = {"gained": "▲", "lost": "▼"}


@dataclass(frozen=True)
class Traffic:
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
        """Says in words and signs all that the colour says."""
        if self.state == "unreached":
            return "never reached"
        if self.changed and not any(self.counts):
            return f"{self.state}, never reached"
        if self.state == "same":
            return wording.count(self.counts[-1])
        return (
            f"{_MARKS.get(self.state, self.state)} {wording.shift(self.counts[0], self.counts[-1])}"
        )


@dataclass(frozen=True)
class Node:
    """A node as it is drawn, with its traffic and what broke there."""

    name: str
    parent: str  # "" outside any subgraph
    traffic: Traffic
    blamed: bool  # a cause names it
    broken: int  # the cases that those causes broke
    rerouted: int = 0  # the cases that fork there, if some of them do no worse
    raised: int = 0  # in a lone run, the cases that raised there

    @property
    def own_name(self) -> str:
        return self.name.removeprefix(f"{self.parent}/") if self.parent else self.name

    @property
    def terminal(self) -> bool:
        return self.own_name in (START, END)

    @property
    def label(self) -> str:
        return wording.node(self.own_name)

    @property
    def blame(self) -> str:
        if self.raised:
            return f"◆ raised {self.raised:,}"
        if not self.blamed:
            return ""
        if self.broken and self.rerouted:  # so the fork may be harmless
            return f"◆ rerouted {self.rerouted:,}"
        return f"◆ broke {self.broken:,}" if self.broken else "◆ cause"


@dataclass(frozen=True)
class Picture:
    """The nodes and edges to draw."""

    nodes: dict[str, Node]
    edges: dict[Edge, Traffic]
    blamed: dict[Edge, int] = field(default_factory=dict)  # → the most cases that one cause broke

    def children(self, parent: str) -> list[Node]:
        return [node for node in self.nodes.values() if node.parent == parent]

    @cached_property
    def _most_traffic(self) -> float:
        return max((max(each.counts) for each in self.edges.values()), default=0)

    def weight(self, traffic: Traffic) -> float:
        """From 0 to 1. It grows with the square root, so that light traffic still shows."""
        return sqrt(max(traffic.counts) / (self._most_traffic or 1))

    def reduced(self, limit: int) -> "Picture":
        """At most `limit` edges: those that matter most, each with a way in and a way out."""
        if len(self.edges) <= limit:
            return self
        ranked = sorted(self.edges, key=self._importance, reverse=True)
        ways_in, ways_out = self._ways(START, 0), self._ways(END, 1)
        kept: set[Edge] = set()
        for edge in ranked:
            route = {edge, *ways_in.get(edge[0], ()), *ways_out.get(edge[1], ())}
            if len(wanted := kept | (route if len(route) <= limit // 2 else {edge})) > limit:
                break
            kept = wanted
        names = {name for edge in kept for end in edge for name in self.lineage(end)}
        return Picture(
            {name: node for name, node in self.nodes.items() if name in names},
            {edge: traffic for edge, traffic in self.edges.items() if edge in kept},
        )

    def back_edges(self) -> set[Edge]:
        """The edges that close a loop, for someone who follows the traffic from the start."""
        onward: dict[str, list[str]] = defaultdict(list)
        for source, target in sorted(self.edges, key=lambda edge: max(self.edges[edge].counts)):
            onward[source].append(target)
        back: set[Edge] = set()
        seen: set[str] = set()
        trail: list[str] = []
        todo = [(name, 0) for name in sorted(self.nodes, key=lambda name: name.endswith(START))]
        while todo:
            name, depth = todo.pop()
            if name not in seen:
                seen.add(name)
                trail[depth:] = [name]
                back.update((name, target) for target in onward[name] if target in trail[:-1])
                todo += [(target, depth + 1) for target in onward[name]]
        return back

    def lineage(self, name: str) -> list[str]:
        """A node and the subgraphs around it."""
        return [name, *self.lineage(self.nodes[name].parent)] if name else []

    def _importance(self, edge: Edge) -> tuple[float, ...]:
        traffic, target = self.edges[edge], self.nodes[edge[1]]
        broken = max(self.blamed.get(edge, 0), target.broken) if any(traffic.counts) else 0
        return broken, target.blamed, traffic.changed, abs(traffic.delta), max(traffic.counts)

    def _ways(self, terminal: str, near: int) -> dict[str, list[Edge]]:
        """For each node, the fewest edges from its graph's start (`near` 0) or to its end (1)."""
        onward: dict[str, list[Edge]] = defaultdict(list)
        for edge in sorted(self.edges, key=lambda edge: -max(self.edges[edge].counts)):
            onward[edge[near]].append(edge)
        queue = [name for name, node in self.nodes.items() if node.own_name == terminal]
        ways: dict[str, list[Edge]] = {name: [] for name in queue}
        for name in queue:
            for edge in onward[name]:
                if (far := edge[1 - near]) not in ways:
                    ways[far] = [*ways[name], edge]
                    queue.append(far)
        return ways


def picture_of(subject: Run | Diff) -> Picture:
    runs = [subject.old, subject.new] if isinstance(subject, Diff) else [subject]
    whole, shared = [run.summary for run in runs], _over_shared_cases(runs)
    structures = [run.manifest.structure for run in runs]
    declared_edges = [set(each.edges) for each in structures]
    declared_nodes = [set(each.nodes) for each in structures]
    edges = {
        edge: _traffic(
            [side.edges.get(edge, 0) for side in shared],
            [edge in side for side in declared_edges if side],
            reached=any(edge in side.edges for side in whole),
        )
        for edge in sorted(set().union(*declared_edges, *(side.edges for side in whole)))
    }
    names = set().union(*declared_nodes, *(side.ledger for side in whole), *edges)
    causes = subject.causes if isinstance(subject, Diff) else []
    blame, forks = _blame(causes)
    rerouted = _harmless_forks(causes)
    raised = _raised(subject) if isinstance(subject, Run) else Counter()
    blame.update(raised)
    nodes = {}
    for name in sorted(names):
        traffic = _traffic(
            [side.ledger.get(name, {}).get("calls", 0) for side in shared],
            [name in side for side in declared_nodes if side],
            reached=name.endswith((START, END)) or any(name in side.ledger for side in whole),
        )
        marks = name in blame, blame[name], rerouted[name], raised[name]
        nodes[name] = Node(name, _parent(name, names), traffic, *marks)
    return Picture(nodes, edges, forks)


def _over_shared_cases(runs: Sequence[Run]) -> list[Summary]:
    """As with cost, a case on one side only is no gain or loss of traffic."""
    shared = runs[0].cases.keys() & runs[-1].cases.keys()
    return [(run if run.total == len(shared) else run.only(shared)).summary for run in runs]


def _traffic(counts: list[float], declared: list[bool], reached: bool) -> Traffic:
    if declared in ([False, True], [True, False]):
        state = "added" if declared[1] else "removed"
    elif counts[0] != counts[-1]:
        state = "gained" if counts[-1] > counts[0] else "lost"
    else:
        state = "same" if reached else "unreached"
    return Traffic(tuple(counts), state)


def _parent(name: str, names: set[str]) -> str:
    """A node's own name may hold a slash, so only a known node counts as its subgraph."""
    while name := name.rpartition("/")[0]:
        if name in names:
            break
    return name


def _blame(causes: list[CauseGroup]) -> tuple[Counter[str], Counter[Edge]]:
    """The cases that broke at each node that a cause names, and by the worst cause on each edge."""
    nodes: Counter[str] = Counter()
    edges: Counter[Edge] = Counter()
    for group in causes:
        if node := group.cause.node:
            nodes[node] += group.broken
            for target in group.cause.old + group.cause.new:
                edges[node, target] = max(edges[node, target], group.broken)
    return nodes, edges


def _harmless_forks(causes: list[CauseGroup]) -> Counter[str]:
    """The cases that fork at a node, unless a cause there broke most of its own."""
    telling = {each.cause.node for each in causes if each.broken * 2 >= len(each.cases)}
    forks: Counter[str] = Counter()
    for group in causes:
        if group.cause.kind == "route" and (node := group.cause.node) and node not in telling:
            forks[node] += len(group.cases)
    return forks


def _raised(run: Run) -> Counter[str]:
    raising = (each for each, status in run.summary.not_passing.items() if status == "error")
    errors = (run.result(case_id).typical.error for case_id in raising)
    return Counter(error.node for error in errors if error and error.node)
