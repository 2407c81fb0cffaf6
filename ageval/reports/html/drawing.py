"""Where the picture's nodes and edges go. Graphviz is given sizes only, never users' text."""

import math
from dataclasses import dataclass
from typing import Any

from pygraphviz import AGraph  # type: ignore[import-untyped]

from ageval.records import END, START, Edge
from ageval.reports import wording
from ageval.reports.escaping import terminal_line
from ageval.reports.picture import FOCUS_EDGES, MANY_EDGES, MOST_EDGES, Node, Picture, Traffic
from ageval.reports.screen import width_of

Point = tuple[float, float]

_POINTS_PER_INCH = 72
_PAGE_WIDTH, _TALL = 1_080, 1_000  # pixels
_LONGEST_NAME = 44
# The widths of a character in report.css's fixed-width fonts, for names and for numbers.
_NAME, _SMALL = 7.9, 6.7


@dataclass(frozen=True)
class Box:
    node: Node
    label: str
    x: float
    y: float
    width: float
    height: float
    nests: bool  # it is a subgraph


@dataclass(frozen=True)
class Arrow:
    edge: Edge
    traffic: Traffic
    curve: str  # SVG path data
    head: str
    thickness: float
    label_at: Point | None


@dataclass(frozen=True)
class Drawing:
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
    return max(width_of(_label(node)) * _NAME, len(caption) * _SMALL, 40) + 24, 42


def _space(width: float, height: float) -> str:
    """A label that only keeps room free."""
    size = f'FIXEDSIZE="TRUE" WIDTH="{width:.0f}" HEIGHT="{height:.0f}"'
    return f'<<TABLE BORDER="0" {size}><TR><TD></TD></TR></TABLE>>'


class _Layout:
    def __init__(self, picture: Picture, direction: str, stretch: float = 0) -> None:
        self.picture, self.back_edges = picture, picture.back_edges()
        # Edges fan out from one point only where there is room for them to bend.
        self.ports = {"tailport": "e", "headport": "w"} if stretch > 30 else {}
        self.ids = {name: f"n{index}" for index, name in enumerate(picture.nodes)}
        self.clusters: dict[str, Any] = {}
        gaps = {"nodesep": 0.2, "ranksep": 0.3 + stretch / _POINTS_PER_INCH}
        self.graph = AGraph(directed=True, strict=False, rankdir=direction, compound="true", **gaps)
        self.graph.graph_attr.update(newrank="true", nslimit=20)
        self.graph.node_attr.update(shape="box", fixedsize="true", label=_space(12, 12))
        self._add_nodes(self.graph, "")
        self.edges = {edge: self._add_edge(edge) for edge in picture.edges}
        self.graph.layout("dot")

    def _add_nodes(self, graph: Any, parent: str) -> None:
        for node in self.picture.children(parent):
            width, height = _size(node)
            if self.picture.children(node.name):
                name, room = f"cluster_{self.ids[node.name]}", _space(width - 12, height - 10)
                self.clusters[node.name] = graph.add_subgraph(
                    name=name, label=room, labeljust="l", margin=12
                )
                self._add_nodes(self.clusters[node.name], node.name)
            else:
                inches = {"width": width / _POINTS_PER_INCH, "height": height / _POINTS_PER_INCH}
                graph.add_node(self.ids[node.name], **inches)

    def _add_edge(self, edge: Edge) -> Any:
        (source, target), traffic = edge, self.picture.edges[edge]
        attributes: dict[str, Any] = {"weight": 1 + round(4 * self.picture.weight(traffic))}
        if edge in self.back_edges:  # laid out forwards, so that the flow keeps one direction
            source, target = target, source
            attributes.update(dir="back", weight=1)
        elif not (source == target or self._in_loop(edge) or self.clusters):
            attributes.update(self.ports)
        for end, name, other in (("ltail", source, target), ("lhead", target, source)):
            if name in self.clusters and name not in self.picture.lineage(other):
                attributes[end] = self.clusters[name].name
        if self._needs_label(edge):
            attributes["label"] = _space(len(str(traffic)) * _SMALL + 10, 20)
        ends = (self._anchor(source, END), self._anchor(target, START))
        key = "_".join(self.ids[name] for name in edge)
        self.graph.add_edge(*ends, key=key, **attributes)
        return self.graph.get_edge(*ends, key=key)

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

    def drawing(self) -> Drawing:
        *_, width, height = _numbers(self.graph.graph_attr["bb"])
        boxes = sorted(map(self._box, self.picture.nodes.values()), key=lambda b: (b.x, b.y))
        arrows = [self._arrow(edge) for edge in self.edges if self.edges[edge].attr["pos"]]
        arrows.sort(key=lambda arrow: arrow.traffic.changed)  # so that changes lie on top
        return Drawing(width, height, boxes, arrows)

    def _box(self, node: Node) -> Box:
        if node.name in self.clusters:
            left, bottom, right, top = _numbers(self.clusters[node.name].graph_attr["bb"])
            return Box(node, _label(node), left, -top, right - left, top - bottom, True)
        (x, y), (width, height) = (
            _point(self.graph.get_node(self.ids[node.name]).attr["pos"]),
            _size(node),
        )
        return Box(node, _label(node), x - width / 2, y - height / 2, width, height, False)

    def _arrow(self, edge: Edge) -> Arrow:
        traffic, placed = self.picture.edges[edge], self.edges[edge].attr
        tip, *points = map(_point, placed["pos"][2:].split())  # after "s," or "e,"
        if edge in self.back_edges:
            points.reverse()
        thickness = round(1.2 + 7 * self.picture.weight(traffic), 1)
        curve = f"M{_path(points[:1])}C{_path(points[1:])}"
        head = f"M{_path(_arrowhead(points[-1], tip, 3.5 + thickness / 2))}Z"
        label_at = _point(placed["lp"]) if placed["lp"] else None
        return Arrow(edge, traffic, curve, head, thickness, label_at)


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
