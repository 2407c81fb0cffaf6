"""Nodes that only changed their names: one went, and another has all of its edges."""

from collections import defaultdict
from collections.abc import Collection
from dataclasses import replace

from ageval.core.records import Attempt, Structure


class Renames:
    """The new names of an old graph's nodes."""

    def __init__(self, old: Structure, new: Structure) -> None:
        self._names: dict[str, str] = {}
        # A subgraph's nodes take its new name with them, so outer nodes are matched first.
        for depth in sorted({node.count("/") for node in old.nodes}):
            before = self.structure(old)
            went, came = (_by_edges(a, b, depth) for a, b in ((before, new), (new, before)))
            for edges, nodes in went.items():
                if len(nodes) == len(came.get(edges, ())) == 1:
                    self._names[nodes[0]] = came[edges][0]

    def __bool__(self) -> bool:
        return bool(self._names)

    def name(self, node: str) -> str:
        parent, slash, own = node.rpartition("/")
        node = self.name(parent) + slash + own if parent else node
        return self._names.get(node, node)

    def structure(self, old: Structure) -> Structure:
        name = self.name
        return Structure(
            tuple(map(name, old.nodes)),
            tuple((name(source), name(target)) for source, target in old.edges),
            tuple((name(source), name(target)) for source, target in old.conditional),
            tuple(map(name, old.open_routers)),
            {name(parent): keys for parent, keys in old.state_keys.items()},
        )

    def applied(self, old: Attempt) -> Attempt:
        if not self._names:
            return old
        steps = tuple(replace(step, node=self.name(step.node)) for step in old.steps)
        error = old.error
        if error and error.node:
            error = replace(error, node=self.name(error.node))
        return replace(old, steps=steps, error=error)


def _by_edges(own: Structure, other: Structure, depth: int) -> dict[object, list[str]]:
    """The nodes that only one graph has, by their edges to the nodes that both have."""
    alone = set(own.nodes) - set(other.nodes)
    found = defaultdict(list)
    for node in sorted(each for each in alone if each.count("/") == depth):
        edges = (edge for edge in own.edges if node in edge)
        key = sorted(tuple(_as_seen(end, node, alone) for end in edge) for edge in edges)
        found[node.rpartition("/")[0], tuple(key)].append(node)
    return dict(found.items())


def _as_seen(end: str, node: str, alone: Collection[str]) -> str:
    return "." if end == node else "?" if end in alone else end
