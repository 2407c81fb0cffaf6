"""Places the nodes of a graph, with each subgraph as a box in its parent, and routes its edges.

Each subgraph is laid out by itself, and is then one large node of its parent. Within one graph,
the edges that close a cycle are turned round, and `layers.arrange` puts the nodes in columns. An
edge runs level through a column, in room that is kept for it, and curves only in the empty gap
between two columns. That is why it never meets a node or a label.

An edge that crosses the border of a subgraph is routed in pieces, which meet on that border.

All of this flows from left to right. For a picture that flows downwards, x and y are swapped in
the sizes that come in and in the coordinates that go out.
"""

from collections import defaultdict
from collections.abc import Hashable
from dataclasses import dataclass, field
from itertools import pairwise

from ageval.core.records import Edge
from ageval.reports.html.layers import Arrangement, LayerEdge, LayerNode, Tier, arrange, spread

Point = tuple[float, float]
Size = tuple[float, float]

_SIZE_LIMIT = 30_000  # nodes and bends in a whole picture

# All lengths are in pixels.
_ARROW_LENGTH = 10
_PADDING = 12  # between a subgraph's border and what is in it
_LABEL_OFFSET = 6  # between the middle of an edge and its label
_LOOP_HEIGHT, _LOOP_WIDTH = 26, 22
_PORT_SPACING, _PORT_MARGIN = 16, 7  # between the ends of edges, and from them to a node's corner
_SMALLEST_GAP, _LARGEST_GAP = 16, 150  # between columns
_GAP_PER_RISE = 0.25  # a steep edge needs a wider gap


@dataclass(frozen=True)
class NodeSpec:
    """A node to place. For a subgraph, `size` is that of its title."""

    parent: str  # "" outside any subgraph
    size: Size
    tier: Tier


@dataclass(frozen=True)
class EdgeSpec:
    """An edge to route. The flow follows the edges of most weight."""

    weight: float
    label_size: Size | None


@dataclass(frozen=True)
class Rectangle:
    """A rectangle, of which `x` and `y` are the top left corner."""

    x: float
    y: float
    width: float
    height: float


@dataclass(frozen=True)
class EdgePath:
    """The course of an edge, from its source to its target."""

    curve: list[Point]  # a start, then two control points and an end for each Bézier segment
    tip: Point  # of the arrowhead, whose base is the end of the curve
    label_at: Point | None  # the label's centre


@dataclass(frozen=True)
class GraphLayout:
    """A graph that is laid out, with its top left corner at (0, 0)."""

    width: float
    height: float
    nodes: dict[str, Rectangle]
    edges: dict[Edge, EdgePath]


def lay_out(
    nodes: dict[str, NodeSpec],
    edges: dict[Edge, EdgeSpec],
    *,
    downwards: bool = False,
    extra_gap: float = 0,
) -> GraphLayout:
    """Return the layout of a graph, or raise LayoutTooLargeError."""
    return _NestedLayout(nodes, edges, downwards, extra_gap).run()


@dataclass
class _Contents:
    """All that lies in one graph or subgraph, at any depth."""

    width: float = 0
    height: float = 0
    nodes: dict[str, Rectangle] = field(default_factory=dict)
    waypoints: dict[Edge, list[Point]] = field(default_factory=dict)  # from left to right
    labels: dict[Edge, Point] = field(default_factory=dict)

    def add(self, other: "_Contents", dx: float, dy: float) -> None:
        """Add the other's nodes, edges and labels, moved by the given distances."""
        for name, box in other.nodes.items():
            self.nodes[name] = Rectangle(box.x + dx, box.y + dy, box.width, box.height)
        for edge, points in other.waypoints.items():
            moved = [(x + dx, y + dy) for x, y in points]
            # The pieces of an edge come in any order, but it always runs to the right.
            self.waypoints[edge] = sorted([*self.waypoints.get(edge, ()), *moved])
        for edge, (x, y) in other.labels.items():
            self.labels[edge] = (x + dx, y + dy)


class _NestedLayout:
    """Lays out a graph and its subgraphs, and holds what their layouts share."""

    def __init__(
        self,
        nodes: dict[str, NodeSpec],
        edges: dict[Edge, EdgeSpec],
        downwards: bool,
        extra_gap: float,
    ) -> None:
        self.nodes = nodes
        self.edges = edges
        self.downwards = downwards
        self.extra_gap = extra_gap
        self.size_left = _SIZE_LIMIT
        self.reversed_edges: set[Edge] = set()
        self.children: dict[str, list[str]] = {}
        for name, node in nodes.items():
            self.children.setdefault(node.parent, []).append(name)

    def run(self) -> GraphLayout:
        """Return the whole layout, in the picture's axes."""
        contents = self.contents_of("", list(self.edges))
        nodes = {}
        for name, box in contents.nodes.items():
            nodes[name] = Rectangle(*self.turn((box.x, box.y)), *self.turn((box.width, box.height)))
        edges = {}
        for edge in self.edges:
            if edge[0] == edge[1]:
                curve, tip = _loop(contents.nodes[edge[0]])
            elif edge in self.reversed_edges:
                curve, tip = _curve(contents.waypoints[edge][::-1])
            else:
                curve, tip = _curve(contents.waypoints[edge])
            label_at = self.turn(contents.labels[edge]) if edge in contents.labels else None
            edges[edge] = EdgePath([self.turn(point) for point in curve], self.turn(tip), label_at)
        return GraphLayout(*self.turn((contents.width, contents.height)), nodes, edges)

    def turn(self, pair: Point) -> Point:
        """Convert a point or a size between the picture's axes and the layout's, either way."""
        return (pair[1], pair[0]) if self.downwards else pair

    def contents_of(self, parent: str, edges: list[Edge]) -> _Contents:
        """Lay out the children of `parent`, given the edges that have an end inside it."""
        level = _GraphLevel(self, parent, edges)
        contents = level.place()
        return self._framed(parent, contents, level) if parent else contents

    def child_holding(self, parent: str, name: str) -> str | None:
        """Return the child of `parent` that is or contains the node, or None if it is outside."""
        while name:
            if self.nodes[name].parent == parent:
                return name
            name = self.nodes[name].parent
        return None

    def _framed(self, name: str, inner: _Contents, level: "_GraphLevel") -> _Contents:
        """Return a subgraph's contents with room for its title, and edges led to its border."""
        title_width, title_height = self.turn(self.nodes[name].size)
        if self.downwards:
            left, top = title_width + 4, float(_PADDING)
            # Edges come in from above, and must pass beside the title.
            for edge in level.entering:
                top = max(top, title_height - inner.waypoints[edge][0][1])
        else:
            left, top = _PADDING, title_height + 4
        width = max(left + inner.width + _PADDING, title_width)
        height = max(top + inner.height + _PADDING, title_height)

        framed = _Contents(width, height)
        framed.add(inner, left, top)
        for edge in level.entering:
            points = framed.waypoints[edge]
            points.insert(0, (0, points[0][1]))
        for edge in level.leaving:
            points = framed.waypoints[edge]
            points.append((width, points[-1][1]))
        return framed


class _GraphLevel:
    """Lays out the direct children of one graph or subgraph, and the edges between them.

    Where an edge crosses this graph's border, a node without size stands for that point. Its key
    is the edge, while the key of any other node is its name.
    """

    def __init__(self, layout: _NestedLayout, parent: str, edges: list[Edge]) -> None:
        self.layout = layout
        self.names = layout.children[parent]
        self.ends: dict[Edge, tuple[Hashable, Hashable]] = {}  # the left one, then the right one
        self.entering: list[Edge] = []
        self.leaving: list[Edge] = []
        self.loops: list[Edge] = []
        self.label_sizes: dict[Edge, Size] = {}

        between: dict[Edge, Edge] = {}
        inner_edges: dict[str, list[Edge]] = defaultdict(list)
        for edge in edges:
            source, target = (layout.child_holding(parent, name) for name in edge)
            if source is not None and source != edge[0]:
                inner_edges[source].append(edge)
            if target is not None and target != edge[1] and edge not in inner_edges[target]:
                inner_edges[target].append(edge)
            if source is None or target is None:
                self._add_crossing(edge, source, target)
                has_label_here = parent in edge
            elif source != target:
                between[edge] = (source, target)
                has_label_here = True
            else:
                has_label_here = edge == (source, target)
                if has_label_here:
                    self.loops.append(edge)
            label_size = layout.edges[edge].label_size
            if label_size and has_label_here:
                self.label_sizes[edge] = layout.turn(label_size)
        self._break_cycles(between)

        # Only now is it known on which side each edge meets the border of a subgraph.
        self.parts = self._lay_out_parts(inner_edges)

    def place(self) -> _Contents:
        """Return the children in their places, with their contents and the edges between them."""
        arrangement = self._arrange()
        courses = self._courses(arrangement)
        columns = self._columns(arrangement, courses)

        contents = _Contents()
        boxes = {}
        for key, position in arrangement.nodes.items():
            part = self.parts[key]
            left, right = columns[position.layer]
            x = (left + right - part.width) / 2
            if isinstance(key, str) and self.layout.nodes[key].tier == Tier.END:
                x = right - part.width  # so that nothing beside the end reaches past it
            boxes[key] = Rectangle(x, position.y - part.height / 2, part.width, part.height)
        for name in self.names:
            contents.nodes[name] = boxes[name]

        for edge, (tail, head) in self.ends.items():
            first_layer = arrangement.nodes[tail].layer
            points = []
            for layer, y in enumerate(courses[edge], start=first_layer):
                points += [(columns[layer][0], y), (columns[layer][1], y)]
            points[0] = (boxes[tail].x + boxes[tail].width, points[0][1])
            points[-1] = (boxes[head].x, points[-1][1])
            contents.waypoints[edge] = points
            if edge in self.label_sizes:
                y = courses[edge][1] - _LABEL_OFFSET - self.label_sizes[edge][1] / 2
                contents.labels[edge] = (sum(columns[first_layer + 1]) / 2, y)
        for edge in self.loops:
            if edge in self.label_sizes:
                box = boxes[edge[0]]
                label_width, label_height = self.label_sizes[edge]
                _, right = columns[arrangement.nodes[edge[0]].layer]
                x = min(box.x + box.width / 2, right - label_width / 2)
                y = box.y - _LOOP_HEIGHT - _LABEL_OFFSET - label_height / 2
                contents.labels[edge] = (x, y)

        top, bottom = self._vertical_extent(contents)
        for name in self.names:
            contents.add(self.parts[name], boxes[name].x, boxes[name].y)
        result = _Contents(columns[-1][1], bottom - top)
        result.add(contents, 0, -top)
        return result

    def _lay_out_parts(self, inner_edges: dict[str, list[Edge]]) -> dict[Hashable, _Contents]:
        """Return the size and contents of each child, and of each point on the border."""
        parts: dict[Hashable, _Contents] = {}
        for name in self.names:
            if name in self.layout.children:
                parts[name] = self.layout.contents_of(name, inner_edges.get(name, []))
            else:
                parts[name] = _Contents(*self.layout.turn(self.layout.nodes[name].size))
        for edge in self.entering + self.leaving:
            parts[edge] = _Contents()
        return parts

    def _add_crossing(self, edge: Edge, source: str | None, target: str | None) -> None:
        """Add an edge that has one end outside this graph. That end is given as None."""
        if edge in self.layout.reversed_edges:
            source, target = target, source
        if source is None:
            self.entering.append(edge)
            self.ends[edge] = (edge, target)
        else:
            self.leaving.append(edge)
            self.ends[edge] = (source, edge)

    def _break_cycles(self, between: dict[Edge, Edge]) -> None:
        """Sort the children along the flow, and turn round the edges that run against it."""
        successors: dict[str, list[str]] = {name: [] for name in self.names}
        for edge in sorted(between, key=lambda edge: -self.layout.edges[edge].weight):
            source, target = between[edge]
            successors[source].append(target)
        tiers = {name: self.layout.nodes[name].tier for name in self.names}
        roots = sorted(self.names, key=tiers.__getitem__)
        self.names = sorted(_reverse_postorder(roots, successors), key=tiers.__getitem__)

        index = {name: number for number, name in enumerate(self.names)}
        for edge, (source, target) in between.items():
            if index[source] < index[target]:
                self.ends[edge] = (source, target)
            else:
                self.ends[edge] = (target, source)
                self.layout.reversed_edges.add(edge)

    def _arrange(self) -> Arrangement:
        nodes: dict[Hashable, LayerNode] = {}
        for edge in self.entering:
            nodes[edge] = LayerNode(Tier.ENTRY)
        for name in self.names:
            tier = self.layout.nodes[name].tier
            nodes[name] = LayerNode(tier, self.parts[name].height, self._loop_room(name))
        for edge in self.leaving:
            nodes[edge] = LayerNode(Tier.EXIT)
        edges = [LayerEdge(*ends, self._label_room(edge)) for edge, ends in self.ends.items()]
        arrangement = arrange(nodes, edges, self.layout.size_left)
        self.layout.size_left -= len(nodes) + sum(len(bends) for bends in arrangement.bends)
        return arrangement

    def _label_room(self, edge: Edge) -> float:
        if edge not in self.label_sizes:
            return 0
        return self.label_sizes[edge][1] + _LABEL_OFFSET

    def _loop_room(self, name: str) -> float:
        if (name, name) not in self.loops:
            return 0
        return _LOOP_HEIGHT + self._label_room((name, name))

    def _courses(self, arrangement: Arrangement) -> dict[Edge, list[float]]:
        """Return each edge's y coordinate in every layer that it touches."""
        courses = {}
        outgoing = defaultdict(list)
        incoming = defaultdict(list)
        for (edge, (tail, head)), bends in zip(self.ends.items(), arrangement.bends, strict=True):
            positions = [arrangement.nodes[tail], *bends, arrangement.nodes[head]]
            courses[edge] = [position.y for position in positions]
            outgoing[tail].append(edge)
            incoming[head].append(edge)

        for sides, end, neighbour, inner_end in ((outgoing, 0, 1, -1), (incoming, -1, -2, 0)):
            for key, edges in sides.items():
                part = self.parts[key]
                top = arrangement.nodes[key].y - part.height / 2
                aims = {edge: courses[edge][neighbour] - top for edge in edges}
                # An edge that goes on inside a subgraph already has its place on the border.
                fixed = {}
                for edge in edges:
                    if edge in part.waypoints:
                        fixed[edge] = part.waypoints[edge][inner_end][1]
                ports = _ports(aims | fixed, part.height) | fixed
                for edge, y in ports.items():
                    courses[edge][end] = top + y
        return courses

    def _columns(
        self, arrangement: Arrangement, courses: dict[Edge, list[float]]
    ) -> list[tuple[float, float]]:
        """Return the left and right x coordinates of each layer."""
        layer_count = 1 + max(position.layer for position in arrangement.nodes.values())
        widths = [0.0] * layer_count
        for key, position in arrangement.nodes.items():
            widths[position.layer] = max(widths[position.layer], self.parts[key].width)
        node_layers = {arrangement.nodes[name].layer for name in self.names}
        for edge, (label_width, _) in self.label_sizes.items():
            if edge in self.loops:
                layer = arrangement.nodes[edge[0]].layer
            else:
                layer = arrangement.nodes[self.ends[edge][0]].layer + 1
            widths[layer] = max(widths[layer], label_width)

        rises = [0.0] * layer_count  # of the steepest edge after each layer
        for edge, course in courses.items():
            first_layer = arrangement.nodes[self.ends[edge][0]].layer
            for layer, (y, next_y) in enumerate(pairwise(course), start=first_layer):
                rises[layer] = max(rises[layer], abs(next_y - y))

        columns = []
        x = 0.0
        for layer, width in enumerate(widths):
            columns.append((x, x + width))
            gap = _SMALLEST_GAP + rises[layer] * _GAP_PER_RISE
            if {layer, layer + 1} <= node_layers:
                gap += _ARROW_LENGTH
            x += width + min(gap, _LARGEST_GAP) + self.layout.extra_gap
        return columns

    def _vertical_extent(self, contents: _Contents) -> tuple[float, float]:
        """Return the lowest and highest y coordinates of the nodes, edges, loops and labels."""
        ys = []
        for name, box in contents.nodes.items():
            ys += [box.y - self._loop_room(name), box.y + box.height]
        for points in contents.waypoints.values():
            ys += [y for _, y in points]
        for edge, (_, y) in contents.labels.items():
            ys.append(y - self.label_sizes[edge][1] / 2)
        return min(ys), max(ys)


def _reverse_postorder(roots: list[str], successors: dict[str, list[str]]) -> list[str]:
    """Return the nodes in an order in which only the edges that close a cycle point backwards."""
    finished = []
    seen = set()
    stack = [(root, False) for root in reversed(roots)]
    while stack:
        name, is_finished = stack.pop()
        if is_finished:
            finished.append(name)
        elif name not in seen:
            seen.add(name)
            stack.append((name, True))
            stack += [(successor, False) for successor in reversed(successors[name])]
    return finished[::-1]


def _ports(aims: dict[Edge, float], height: float) -> dict[Edge, float]:
    """Return where edges meet one side of a node: apart, and each near the y that it aims for."""
    margin = min(_PORT_MARGIN, height / 2)
    spacing = min(_PORT_SPACING, (height - 2 * margin) / max(1, len(aims) - 1))
    edges = sorted(aims, key=aims.__getitem__)
    wanted = []
    for edge in edges:
        if margin <= aims[edge] <= height - margin:  # the edge can be straight
            wanted.append(aims[edge])
        else:
            wanted.append(min(max(aims[edge], height / 3), height * 2 / 3))
    ports = {}
    for index, y in enumerate(spread(wanted, [spacing] * (len(edges) - 1))):
        lowest = margin + index * spacing
        highest = height - margin - (len(edges) - 1 - index) * spacing
        ports[edges[index]] = min(max(y, lowest), highest)
    return ports


def _curve(waypoints: list[Point]) -> tuple[list[Point], Point]:
    """Return a curve that is level at each waypoint, and the tip of the arrowhead after it."""
    tip_x, tip_y = waypoints[-1]
    direction = 1 if tip_x > waypoints[0][0] else -1
    points = [point for point in waypoints if abs(tip_x - point[0]) > _ARROW_LENGTH]
    points.append((tip_x - direction * _ARROW_LENGTH, tip_y))

    corners = [points[0]]
    for point, following in pairwise(points[1:]):
        is_straight = abs(corners[-1][1] - point[1]) + abs(point[1] - following[1]) < 0.01
        if not is_straight:
            corners.append(point)
    corners.append(points[-1])

    curve = [corners[0]]
    for (x, y), (next_x, next_y) in pairwise(corners):
        middle = (x + next_x) / 2
        curve += [(middle, y), (middle, next_y), (next_x, next_y)]
    return curve, (tip_x, tip_y)


def _loop(box: Rectangle) -> tuple[list[Point], Point]:
    """Return an arch from the top of a node back to it, and the tip of its arrowhead."""
    half_width = min(_LOOP_WIDTH, box.width) / 2
    left = box.x + box.width / 2 - half_width
    right = box.x + box.width / 2 + half_width
    # A Bézier curve rises about three quarters of the way to its control points.
    control_y = box.y - 1.2 * _LOOP_HEIGHT
    curve = [(left, box.y), (left - 4, control_y), (right, control_y)]
    return [*curve, (right, box.y - _ARROW_LENGTH)], (right, box.y)
