"""Where the picture's nodes and edges go. Graphviz is given sizes only, never users' text."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from ageval.core.records import END, START, Edge
from ageval.reports import wording
from ageval.reports.escaping import terminal_line
from ageval.reports.html.graphviz import block, lay_out, statement
from ageval.reports.picture import FOCUS_EDGES, MANY_EDGES, MOST_EDGES, GraphTraffic, Node, Picture
from ageval.reports.screen import display_width

Point = tuple[float, float]

_POINTS_PER_INCH = 72
_PAGE_WIDTH, _TALL = 1_080, 1_000  # pixels
_LONGEST_NAME = 44
# The widths of a character in report.css's fixed-width fonts, for names and for numbers.
_NAME, _SMALL = 7.9, 6.7


@dataclass(frozen=True)
class Box:
    """A node or a subgraph in its place. `x` and `y` are its top left corner."""

    node: Node
    label: str
    x: float
    y: float
    width: float
    height: float
    nests: bool  # it is a subgraph


@dataclass(frozen=True)
class Arrow:
    """An edge in its place."""

    edge: Edge
    traffic: GraphTraffic
    curve: str  # SVG path data
    head: str
    thickness: float
    label_at: Point | None


@dataclass(frozen=True)
class Drawing:
    """A picture that is laid out, ready to be written as SVG."""

    width: float
    height: float
    boxes: list[Box]  # a subgraph before what is in it
    arrows: list[Arrow]


def drawings(picture: Picture) -> list[Drawing]:
    """The whole graph and, before it if that is too large to take in, what matters most."""
    if not picture.nodes:
        return []
    whole = _fitting(picture.reduced(MOST_EDGES))
    large = whole.height > _TALL or whole.width > 1.5 * _PAGE_WIDTH
    changed = picture.blamed or any(traffic.changed for traffic in picture.edges.values())
    if large and changed and len(picture.edges) > MANY_EDGES:
        return [_fitting(picture.reduced(FOCUS_EDGES)), whole]
    return [whole]


def _fitting(picture: Picture) -> Drawing:
    """Left to right reads best, unless it would have to be shrunk and top to bottom less so."""
    across = _Layout(picture, "LR").drawing()
    if (spare := 0.9 * _PAGE_WIDTH - across.width) > 100:
        columns = len({round(box.x + box.width / 2) for box in across.boxes if not box.nests})
        return _Layout(picture, "LR", min(spare / columns, across.height / 4)).drawing()
    if across.width <= 1.2 * _PAGE_WIDTH:
        return across
    return min(across, _Layout(picture, "TB").drawing(), key=lambda drawing: drawing.width)


def _label(node: Node) -> str:
    return wording.clip(terminal_line(node.label), _LONGEST_NAME)


def _size(node: Node) -> Point:
    if node.terminal:
        return 50, 24
    caption = f"{node.traffic}  {node.blame}".rstrip()
    return max(display_width(_label(node)) * _NAME, len(caption) * _SMALL, 40) + 24, 42


def _space(width: float, height: float) -> str:
    """A label that only keeps room free."""
    size = f'FIXEDSIZE="TRUE" WIDTH="{width:.0f}" HEIGHT="{height:.0f}"'
    return f'<<TABLE BORDER="0" {size}><TR><TD></TD></TR></TABLE>>'


class _Layout:
    """A picture as Graphviz places it, flowing in one direction."""

    def __init__(self, picture: Picture, direction: str, stretch: float = 0) -> None:
        self.picture, self.back_edges = picture, picture.back_edges()
        # Edges fan out from one point only where there is room for them to bend.
        self.ports = {"tailport": "e", "headport": "w"} if stretch > 30 else {}
        self.clusters = {node.parent for node in picture.nodes.values() if node.parent}
        self.ids = {
            name: f"cluster_{index}" if name in self.clusters else f"n{index}"
            for index, name in enumerate(picture.nodes)
        }
        gaps = {"nodesep": 0.2, "ranksep": 0.3 + stretch / _POINTS_PER_INCH}
        self.settings = [
            statement("graph", rankdir=direction, compound=True, newrank=True, nslimit=20, **gaps),
            statement("node", shape="box", fixedsize=True, label=_space(12, 12)),
        ]

    def drawing(self) -> Drawing:
        graph = lay_out([*self.settings, *self._nodes(""), *map(self._edge, self.picture.edges)])
        objects = {each["name"]: each for each in graph["objects"]}
        routes = {each["id"]: each for each in graph.get("edges", ()) if "pos" in each}
        boxes = [_box(node, objects[self.ids[name]]) for name, node in self.picture.nodes.items()]
        boxes.sort(key=lambda box: (box.x, box.y))
        arrows = [
            self._arrow(edge, route)
            for edge in self.picture.edges
            if (route := routes.get(self._edge_id(edge)))
        ]
        arrows.sort(key=lambda arrow: arrow.traffic.changed)  # so that changes lie on top
        *_, width, height = _numbers(graph["bb"])
        return Drawing(width, height, boxes, arrows)

    def _nodes(self, parent: str) -> Iterator[str]:
        for node in self.picture.children(parent):
            width, height = _size(node)
            if node.name in self.clusters:
                room = _space(width - 12, height - 10)
                heading = statement("graph", label=room, labeljust="l", margin=12)
                yield block(f"subgraph {self.ids[node.name]}", [heading, *self._nodes(node.name)])
            else:
                inches = {"width": width / _POINTS_PER_INCH, "height": height / _POINTS_PER_INCH}
                yield statement(self.ids[node.name], **inches)

    def _edge(self, edge: Edge) -> str:
        (source, target), traffic = edge, self.picture.edges[edge]
        attributes: dict[str, Any] = {"weight": 1 + round(4 * self.picture.weight(traffic))}
        if edge in self.back_edges:  # laid out forwards, so that the flow keeps one direction
            source, target = target, source
            attributes.update(dir="back", weight=1)
        elif not (source == target or self._in_loop(edge) or self.clusters):
            attributes.update(self.ports)
        for end, name, other in (("ltail", source, target), ("lhead", target, source)):
            if name in self.clusters and name not in self.picture.lineage(other):
                attributes[end] = self.ids[name]
        if self._needs_label(edge):
            attributes["label"] = _space(len(str(traffic)) * _SMALL + 10, 20)
        ends = f"{self._anchor(source, END)} -> {self._anchor(target, START)}"
        return statement(ends, id=self._edge_id(edge), **attributes)

    def _edge_id(self, edge: Edge) -> str:
        return "_".join(self.ids[name] for name in edge)

    def _in_loop(self, edge: Edge) -> bool:
        return not self.back_edges.isdisjoint((edge, edge[::-1]))

    def _needs_label(self, edge: Edge) -> bool:
        """Not where it repeats its source's numbers, nor its target's in a crowded picture."""
        traffic = self.picture.edges[edge]
        ends = edge if len(self.picture.edges) > MANY_EDGES else edge[:1]
        repeats = any(traffic == self.picture.nodes[name].traffic for name in ends)
        return traffic.state != "unreached" and (self._in_loop(edge) or not repeats)

    def _anchor(self, name: str, terminal: str) -> str:
        """An edge of a subgraph must be tied to a node inside it."""
        while inner := self.picture.children(name):
            name = min(inner, key=lambda node: node.own_name != terminal).name
        return self.ids[name]

    def _arrow(self, edge: Edge, placed: dict[str, str]) -> Arrow:
        traffic = self.picture.edges[edge]
        tip, *points = map(_point, placed["pos"][2:].split())  # after "s," or "e,"
        if edge in self.back_edges:
            points.reverse()
        thickness = round(1.2 + 7 * self.picture.weight(traffic), 1)
        curve = f"M{_path(points[:1])}C{_path(points[1:])}"
        head = f"M{_path(_arrowhead(points[-1], tip, 3.5 + thickness / 2))}Z"
        label_at = _point(placed["lp"]) if "lp" in placed else None
        return Arrow(edge, traffic, curve, head, thickness, label_at)


def _box(node: Node, placed: dict[str, str]) -> Box:
    if "bb" in placed:  # only a subgraph has bounds of its own
        left, bottom, right, top = _numbers(placed["bb"])
        return Box(node, _label(node), left, -top, right - left, top - bottom, True)
    (x, y), (width, height) = _point(placed["pos"]), _size(node)
    return Box(node, _label(node), x - width / 2, y - height / 2, width, height, False)


def _numbers(text: str) -> list[float]:
    return [float(number) for number in text.split(",")]


def _point(text: str) -> Point:
    """Graphviz's y axis points up, and SVG's down."""
    x, y = _numbers(text)
    return x, -y


def _path(points: list[Point]) -> str:
    return " ".join(f"{x:.1f},{y:.1f}" for x, y in points)


def _arrowhead(base: Point, tip: Point, spread: float) -> list[Point]:
    angle = math.atan2(tip[1] - base[1], tip[0] - base[0])
    dx, dy = spread * math.sin(angle), spread * math.cos(angle)
    return [tip, (base[0] + dx, base[1] - dy), (base[0] - dx, base[1] + dy)]
