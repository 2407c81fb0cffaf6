"""Turns a picture into the boxes and arrows that picture.html writes as SVG."""

import logging
import math
from dataclasses import dataclass

from ageval.core.records import END, START, Edge
from ageval.core.text import clip
from ageval.reports.escaping import terminal_line
from ageval.reports.html.layers import LayoutTooLargeError, Tier
from ageval.reports.html.layout import EdgePath, EdgeSpec, NodeSpec, Point, Size, lay_out
from ageval.reports.picture import FOCUS_EDGES, MANY_EDGES, MOST_EDGES, GraphTraffic, Node, Picture
from ageval.reports.screen import display_width

_logger = logging.getLogger(__name__)

_LONGEST_NAME = 44  # characters
_TIERS = {START: Tier.START, END: Tier.END}

# All lengths are in pixels.
_PAGE_WIDTH, _PAGE_HEIGHT = 1_080, 1_000
# The widths of a character in report.css's fixed-width fonts.
_NAME_CHARACTER, _CAPTION_CHARACTER = 7.9, 6.7


@dataclass(frozen=True)
class Box:
    """A node or a subgraph in its place. `x` and `y` are its top left corner."""

    node: Node
    label: str
    x: float
    y: float
    width: float
    height: float
    is_subgraph: bool


@dataclass(frozen=True)
class Arrow:
    """An edge in its place."""

    edge: Edge
    traffic: GraphTraffic
    curve: str  # SVG path data
    head: str  # SVG path data
    thickness: float
    label_at: Point | None  # the label's centre


@dataclass(frozen=True)
class Drawing:
    """A picture that is laid out, ready to be written as SVG."""

    width: float
    height: float
    boxes: list[Box]  # a subgraph comes before what is in it
    arrows: list[Arrow]


def drawings(picture: Picture) -> list[Drawing]:
    """Return the whole graph and, before it if that is too large to take in, what matters most.

    If the layout fails, the only drawing has no boxes, and the report says so in its place.
    """
    if not picture.nodes:
        return []
    try:
        whole = _draw_as_much_as_possible(picture)
        is_large = whole.height > _PAGE_HEIGHT or whole.width > 1.5 * _PAGE_WIDTH
        has_changes = picture.blamed or any(traffic.changed for traffic in picture.edges.values())
        if is_large and has_changes and len(picture.edges) > MANY_EDGES:
            return [_draw_to_fit(picture.reduced(FOCUS_EDGES)), whole]
        return [whole]
    except Exception as error:
        # The rest of the report is worth more than its picture.
        _logger.warning("The report has no picture, since its layout failed: %r", error)
        return [Drawing(0, 0, [], [])]


def _draw_as_much_as_possible(picture: Picture) -> Drawing:
    """Draw the picture, leaving out the edges that matter least until it is small enough."""
    limit = min(len(picture.edges), MOST_EDGES)
    while True:
        try:
            return _draw_to_fit(picture.reduced(limit))
        except (LayoutTooLargeError, RecursionError):  # grandalf recurses along each layer
            if limit <= FOCUS_EDGES:
                raise
            limit = limit * 2 // 3


def _draw_to_fit(picture: Picture) -> Drawing:
    """Draw from left to right, or from top to bottom if that fits the page's width better."""
    across = _draw(picture)
    spare_width = 0.9 * _PAGE_WIDTH - across.width
    if spare_width > 100:
        centres = {round(box.x + box.width / 2) for box in across.boxes if not box.is_subgraph}
        # With the layers of labels, there are up to two gaps for each column of nodes.
        extra_gap = min(spare_width / len(centres), across.height / 4) / 2
        return _draw(picture, extra_gap=extra_gap)
    if across.width <= 1.2 * _PAGE_WIDTH:
        return across
    down = _draw(picture, downwards=True)
    return down if down.width < across.width else across


def _draw(picture: Picture, *, downwards: bool = False, extra_gap: float = 0) -> Drawing:
    nodes = {}
    for name, node in picture.nodes.items():
        tier = _TIERS.get(node.own_name, Tier.MIDDLE)
        nodes[name] = NodeSpec(node.parent, _node_size(node), tier)
    labelled = _labelled_edges(picture)
    edges = {}
    for edge, traffic in picture.edges.items():
        label_size = (len(str(traffic)) * _CAPTION_CHARACTER + 4, 14) if edge in labelled else None
        edges[edge] = EdgeSpec(picture.weight(traffic), label_size)
    layout = lay_out(nodes, edges, downwards=downwards, extra_gap=extra_gap)

    subgraphs = {node.parent for node in picture.nodes.values()}
    boxes = []
    for name, node in picture.nodes.items():
        place = layout.nodes[name]
        is_subgraph = name in subgraphs
        boxes.append(
            Box(node, _name(node), place.x, place.y, place.width, place.height, is_subgraph)
        )
    boxes.sort(key=lambda box: (box.x, box.y))
    arrows = [_arrow(picture, edge, path) for edge, path in layout.edges.items()]
    arrows.sort(key=lambda arrow: arrow.traffic.changed)  # so that changes lie on top
    return Drawing(layout.width, layout.height, boxes, arrows)


def _name(node: Node) -> str:
    """Return the node's name as it is shown: printable, and not too long."""
    return clip(terminal_line(node.label), _LONGEST_NAME)


def _node_size(node: Node) -> Size:
    if node.terminal:
        return 50, 24
    caption = f"{node.traffic}  {node.blame}".rstrip()
    text_width = max(
        display_width(_name(node)) * _NAME_CHARACTER, len(caption) * _CAPTION_CHARACTER
    )
    return max(text_width, 40) + 24, 42


def _labelled_edges(picture: Picture) -> set[Edge]:
    """Return the edges whose traffic is written beside them.

    A label is left out where it repeats the numbers of the edge's source or, in a crowded picture,
    of its target. The edges of a loop always have one, if they were reached.
    """
    back_edges = picture.back_edges()
    is_crowded = len(picture.edges) > MANY_EDGES
    labelled = set()
    for (source, target), traffic in picture.edges.items():
        if traffic.state == "unreached":
            continue
        in_loop = (source, target) in back_edges or (target, source) in back_edges
        repeats_source = traffic == picture.nodes[source].traffic
        repeats_target = is_crowded and traffic == picture.nodes[target].traffic
        if in_loop or not (repeats_source or repeats_target):
            labelled.add((source, target))
    return labelled


def _arrow(picture: Picture, edge: Edge, path: EdgePath) -> Arrow:
    traffic = picture.edges[edge]
    thickness = round(1.2 + 7 * picture.weight(traffic), 1)
    curve = f"M{_svg_points(path.curve[:1])}C{_svg_points(path.curve[1:])}"
    head = f"M{_svg_points(_arrowhead(path.curve[-1], path.tip, 3.5 + thickness / 2))}Z"
    return Arrow(edge, traffic, curve, head, thickness, path.label_at)


def _arrowhead(base: Point, tip: Point, half_width: float) -> list[Point]:
    """Return the three corners of an arrowhead, with its tip first."""
    angle = math.atan2(tip[1] - base[1], tip[0] - base[0])
    dx, dy = half_width * math.sin(angle), half_width * math.cos(angle)
    return [tip, (base[0] + dx, base[1] - dy), (base[0] - dx, base[1] + dy)]


def _svg_points(points: list[Point]) -> str:
    return " ".join(f"{x:.1f},{y:.1f}" for x, y in points)
