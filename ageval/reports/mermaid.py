"""The picture of a graph as a Mermaid flowchart, for Markdown."""

import re
from collections import Counter, defaultdict

from ageval.core.text import clip
from ageval.reports.escaping import mermaid
from ageval.reports.picture import Node, Picture

_MAX_NAME_LENGTH = 60
_MAX_UPRIGHT_FAN_OUT = 5
# Strokes only, and of middling brightness, so that they suit GitHub's light and dark themes.
_STROKE_BY_STATE = {
    "same": "stroke:#8c959f",
    "gained": "stroke:#2f81f7",
    "lost": "stroke:#db6d28",
    "added": "stroke:#2da44e",
    "removed": "stroke:#e5534b,stroke-dasharray:6 4",
    "unreached": "stroke:#8c959f,stroke-dasharray:2 4",
}
_BLAMED_STYLE = "stroke:#bf8700,stroke-width:4px,fill:#fff1b8,color:#1f2328"
# Mermaid takes any line that holds `direction LR` for that statement, even within quotes.
_SPACE_AFTER_DIRECTION = re.compile("(?<=direction) ")


def flowchart(picture: Picture) -> str:
    """Return the source of a chart. Users' text is only in its labels, and never in an id."""
    ids = {name: f"n{index}" for index, name in enumerate(picture.nodes)}
    # A comment is narrow, so only a graph that fans out widely runs from left to right.
    fan_out = max(Counter(source for source, _ in picture.edges).values(), default=0)
    lines = ["flowchart LR" if fan_out > _MAX_UPRIGHT_FAN_OUT else "flowchart TB"]
    lines += _node_lines(picture, "", ids)
    lines += _edge_lines(picture, ids)
    for name, node in picture.nodes.items():
        lines.append(f"class {ids[name]} {'blamed' if node.blamed else node.traffic.state}")
    for state, stroke in _STROKE_BY_STATE.items():
        lines.append(f"classDef {state} {stroke},fill:none")
    lines.append(f"classDef blamed {_BLAMED_STYLE}")
    return "\n  ".join(lines)


def _node_lines(picture: Picture, parent: str, ids: dict[str, str]) -> list[str]:
    """Return the statements for the nodes inside `parent`, and for the nodes inside those."""
    lines = []
    for node in picture.children(parent):
        node_id = ids[node.name]
        if picture.children(node.name):
            lines.append(f"subgraph {node_id} [{_label(node, ' · ')}]")
            lines += _node_lines(picture, node.name, ids)
            lines.append("end")
        elif node.terminal:
            lines.append(f'{node_id}(["{node.label}"])')
        else:
            lines.append(f"{node_id}({_label(node, '<br>')})")
    return lines


def _label(node: Node, separator: str) -> str:
    parts = [clip(node.label, _MAX_NAME_LENGTH), str(node.traffic), node.blame]
    text = separator.join(mermaid(part) for part in parts if part)
    return '"' + _SPACE_AFTER_DIRECTION.sub("#32;", text) + '"'


def _edge_lines(picture: Picture, ids: dict[str, str]) -> list[str]:
    """Return the statements for the edges, and for their styles, which refer to them by number."""
    lines = []
    indexes_by_style: dict[str, list[str]] = defaultdict(list)
    for index, ((source, target), traffic) in enumerate(picture.edges.items()):
        label = "" if traffic.state == "unreached" else f'|"{mermaid(str(traffic))}"|'
        lines.append(f"{ids[source]} -->{label} {ids[target]}")
        width = 1 + round(4 * picture.weight(traffic))
        style = f"{_STROKE_BY_STATE[traffic.state]},stroke-width:{width}px"
        indexes_by_style[style].append(str(index))
    for style, indexes in indexes_by_style.items():
        lines.append(f"linkStyle {','.join(indexes)} {style}")
    return lines
