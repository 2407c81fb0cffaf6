"""Arranges a graph without cycles or subgraphs in layers, by Sugiyama's method.

The layers are columns, and every edge points to the right. There are three steps:

1. Each node is given a layer. An edge that skips layers gets a bend in each of them, which takes
   up room as a node does. Labels have layers of their own, between those of the nodes.
2. The nodes and bends of each layer are ordered so that few edges cross.
3. They are moved up or down so that edges are straight.

grandalf does the last two. The first is done here, since grandalf cannot be told that the end of a
graph belongs in the last layer, or that a label needs room.
"""

import random
from bisect import bisect, insort
from collections import defaultdict
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from enum import IntEnum
from itertools import accumulate, pairwise
from typing import Any

from grandalf import graphs, layouts

_SPACING = 12  # pixels between any two neighbours in a layer
_NODE_MARGIN = 2  # and this many more on each side of a node

# The search for a good order is limited by work and not by time, so that its result repeats.
_ORDERING_WORK = 12_000  # visits to a node or a bend
_MOST_STARTS = 12
_ROUNDS_PER_START = 3


class LayoutTooLargeError(Exception):
    """The graph has more nodes and bends than can be laid out in a few seconds."""


class Tier(IntEnum):
    """Where in the flow a node belongs. An edge never points to an earlier tier."""

    ENTRY = 0  # a point on the border of a subgraph, where an edge comes in
    START = 1
    MIDDLE = 2
    END = 3
    EXIT = 4  # a point on the border where an edge goes out


@dataclass(frozen=True)
class LayerNode:
    """A node to arrange."""

    tier: Tier
    height: float = 0
    room_above: float = 0  # kept free for a loop from the node to itself


@dataclass(frozen=True)
class LayerEdge:
    """An edge to arrange. Its label, if it has one, goes above its first bend."""

    tail: Hashable
    head: Hashable
    label_height: float = 0


@dataclass(frozen=True)
class Position:
    """The layer of a node or a bend, and the y coordinate of its centre."""

    layer: int
    y: float


@dataclass(frozen=True)
class Arrangement:
    """The position of each node, and those of each edge's bends, in the order of the edges."""

    nodes: dict[Hashable, Position]
    bends: list[list[Position]]


def arrange(
    nodes: dict[Hashable, LayerNode], edges: Sequence[LayerEdge], size_limit: int
) -> Arrangement:
    """Return the positions of the nodes, which must be in topological order, and of the bends.

    Raises LayoutTooLargeError if there would be more than `size_limit` nodes and bends.
    """
    layer_of = _assign_layers(nodes, edges)
    size = len(nodes) + sum(layer_of[edge.head] - layer_of[edge.tail] - 1 for edge in edges)
    if size > size_limit:
        raise LayoutTooLargeError(f"{size} nodes and bends")

    vertices = {}
    for key, node in nodes.items():
        vertices[key] = _vertex(layer_of[key], node.height + 2 * _NODE_MARGIN)
    room_above = {vertices[key]: node.room_above for key, node in nodes.items()}

    # grandalf adds bends by itself, but confuses two long edges between the same nodes. A first
    # bend that is a vertex of its own keeps them apart.
    first_bends = {}
    links = []
    last_links = []
    for index, edge in enumerate(edges):
        tail, head = vertices[edge.tail], vertices[edge.head]
        if head.data > tail.data + 1:
            bend = first_bends[index] = _vertex(tail.data + 1, 0)
            room_above[bend] = edge.label_height
            links.append(graphs.Edge(tail, bend))
            tail = bend
        last_links.append(graphs.Edge(tail, head))
        links.append(last_links[-1])

    layout = _Sugiyama([*vertices.values(), *first_bends.values()], links)
    layout.reduce_crossings(size)
    positions = layout.positions(room_above)
    bends: list[list[Position]] = [[] for _ in edges]
    for index in first_bends:
        bends[index] = [positions[bend] for bend in layout.path(last_links[index])[:-1]]
    return Arrangement({key: positions[vertex] for key, vertex in vertices.items()}, bends)


def spread(wanted: Sequence[float], gaps: Sequence[float]) -> list[float]:
    """Return the values nearest to `wanted` of which each is at least its gap before the next."""
    # With the gaps taken out, this is isotonic regression: neighbours that are out of order are
    # pooled, and share their mean.
    offsets = list(accumulate(gaps, initial=0.0))
    pools: list[tuple[float, int]] = []
    for value, offset in zip(wanted, offsets, strict=True):
        total, count = value - offset, 1
        while pools and pools[-1][0] / pools[-1][1] > total / count:
            earlier_total, earlier_count = pools.pop()
            total += earlier_total
            count += earlier_count
        pools.append((total, count))
    means: list[float] = []
    for total, count in pools:
        means += [total / count] * count
    return [mean + offset for mean, offset in zip(means, offsets, strict=True)]


def _assign_layers(
    nodes: dict[Hashable, LayerNode], edges: Sequence[LayerEdge]
) -> dict[Hashable, int]:
    """Return each node's layer, leaving a free layer after each one in which a label starts."""
    ranks = _rank(nodes, edges)
    labelled_ranks = {ranks[edge.tail] for edge in edges if edge.label_height}
    layer_of_rank = {}
    next_layer = 0
    for rank in sorted(set(ranks.values())):
        layer_of_rank[rank] = next_layer
        next_layer += 2 if rank in labelled_ranks else 1
    return {key: layer_of_rank[rank] for key, rank in ranks.items()}


def _rank(nodes: dict[Hashable, LayerNode], edges: Sequence[LayerEdge]) -> dict[Hashable, int]:
    """Return numbers for the nodes that grow along every edge, and keep edges short."""
    predecessors = defaultdict(list)
    successors = defaultdict(list)
    for edge in edges:
        predecessors[edge.head].append(edge.tail)
        successors[edge.tail].append(edge.head)

    ranks: dict[Hashable, int] = {}
    for key, node in nodes.items():
        after_predecessors = [ranks[predecessor] + 1 for predecessor in predecessors[key]]
        ranks[key] = max([min(node.tier, Tier.MIDDLE).value, *after_predecessors])

    last_rank = max(ranks.values())
    for key, node in reversed(nodes.items()):
        if node.tier == Tier.EXIT:
            ranks[key] = last_rank + 1
        elif node.tier == Tier.END:
            ranks[key] = last_rank
        elif node.tier == Tier.MIDDLE and len(successors[key]) > len(predecessors[key]):
            # Moving on shortens more edges than it lengthens.
            ranks[key] = min(last_rank + 1, *(ranks[later] for later in successors[key])) - 1
    return ranks


def _vertex(layer: int, height: float) -> Any:
    """Return a grandalf vertex whose `data` is its layer."""
    vertex = graphs.Vertex(layer)
    # grandalf's layers are rows, so its width is our height.
    vertex.view = layouts.VertexViewer(w=height, h=0)
    return vertex


class _Sugiyama(layouts.SugiyamaLayout):  # type: ignore[misc]  # grandalf has no types
    """grandalf's layout, for vertices whose layers are already chosen."""

    def __init__(self, vertices: list[Any], links: list[Any]) -> None:
        # Unlike the one component that grandalf expects, a whole graph may be in several pieces.
        graph = graphs.Graph(vertices, links)
        graph.degenerated_edges = set()
        super().__init__(graph)
        self.xspace = _SPACING
        self.dw = 0  # the size of a bend
        self._vertices = vertices
        self.init_all(roots=[], inverted_edges=[])

        self._successors = defaultdict(list)
        for link in links:
            for tail, head in pairwise(self.path(link)):
                self._successors[tail].append(head)

    def rank_all(self, roots: list[Any], optimize: bool = False) -> None:
        """Put each vertex in its layer. grandalf calls this in place of its own ranking."""
        layer_count = 1 + max(vertex.data for vertex in self._vertices)
        self.layers = [layouts.Layer() for _ in range(layer_count)]
        for vertex in self._vertices:
            self.grx[vertex].rank = vertex.data
            self.layers[vertex.data].append(vertex)

    def _detect_alignment_conflicts(self) -> None:
        super()._detect_alignment_conflicts()
        # grandalf searches this list for every vertex, which takes minutes in a dense graph.
        self.conflicts: set[Any] = set(self.conflicts)

    def path(self, link: Any) -> list[Any]:
        """Return a link's tail, the bends that grandalf gave it, and its head."""
        if link not in self.ctrls:
            return list(link.v)
        return [vertex for _, vertex in sorted(self.ctrls[link].items())]

    def reduce_crossings(self, size: int) -> None:
        """Order the layers from several starting orders, and keep the best result."""
        # grandalf's sweeps stop at a local minimum, and a later sweep may undo an earlier one.
        shuffler = random.Random(0)
        best_order = self._depth_first_order(None)
        self._set_order(best_order)
        fewest = self._count_crossings()
        starts = _ORDERING_WORK // (size * _ROUNDS_PER_START)
        for _ in range(max(1, min(starts, _MOST_STARTS))):
            for _ in range(_ROUNDS_PER_START):
                if fewest == 0:
                    break
                list(self.ordering_step())
                crossings = self._count_crossings()
                if crossings < fewest:
                    fewest = crossings
                    best_order = [list(layer) for layer in self.layers]
            self._set_order(self._depth_first_order(shuffler))
        self._set_order(best_order)

    def positions(self, room_above: dict[Any, float]) -> dict[Any, Position]:
        """Return the position of each vertex and bend, with the given room kept above some."""
        # grandalf keeps the same room on both sides of a vertex, so a spacer holds the rest.
        order = []
        for index, layer in enumerate(self.layers):
            with_spacers = []
            for vertex in layer:
                if room_above.get(vertex):
                    spacer = self._spacer(index, max(0, room_above[vertex] - _SPACING / 2))
                    with_spacers.append(spacer)
                with_spacers.append(vertex)
            order.append(with_spacers)
        self._set_order(order)
        self.setxy()

        positions = {}
        for index, layer in enumerate(self.layers):
            # grandalf's coordinates sometimes overlap.
            heights = [vertex.view.w for vertex in layer]
            gaps = [(upper + lower) / 2 + _SPACING for upper, lower in pairwise(heights)]
            centres = spread([vertex.view.xy[0] for vertex in layer], gaps)
            for vertex, y in zip(layer, centres, strict=True):
                positions[vertex] = Position(index, y)
        return positions

    def _spacer(self, layer: int, height: float) -> Any:
        """Return a new vertex without edges, which only takes up room."""
        spacer = layouts.DummyVertex(layer)
        spacer.ctrl = {}
        spacer.view.w = height
        self.grx[spacer] = spacer
        return spacer

    def _depth_first_order(self, shuffler: random.Random | None) -> list[list[Any]]:
        """Return the layers in depth-first order, in which a tree has no crossings."""
        order: list[list[Any]] = [[] for _ in self.layers]
        seen = set()
        stack = self._vertices[::-1]
        while stack:
            vertex = stack.pop()
            if vertex in seen:
                continue
            seen.add(vertex)
            order[self.grx[vertex].rank].append(vertex)
            successors = self._successors[vertex][::-1]
            if shuffler:
                shuffler.shuffle(successors)
            stack += successors
        return order

    def _set_order(self, order: list[list[Any]]) -> None:
        for layer, vertices in zip(self.layers, order, strict=True):
            layer[:] = vertices
            layer.setup(self)

    def _count_crossings(self) -> int:
        crossings = 0
        for layer in self.layers:
            earlier_heads: list[int] = []
            for vertex in layer:
                for head in sorted(self.grx[later].pos for later in self._successors[vertex]):
                    crossings += len(earlier_heads) - bisect(earlier_heads, head)
                    insort(earlier_heads, head)
        return crossings
