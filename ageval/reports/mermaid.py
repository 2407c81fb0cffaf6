"""The picture as a Mermaid flowchart."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator

from ageval.reports import wording
from ageval.reports.escaping import mermaid
from ageval.reports.picture import Node, Picture

_LONGEST_NAME = 60
# Strokes only, and of middling brightness, so that they suit GitHub's light and dark themes.
_STROKES = {
    "same": "stroke:#8c959f",
    "gained": "stroke:#2f81f7",
    "lost": "stroke:#db6d28",
    "added": "stroke:#2da44e",
    "removed": "stroke:#e5534b,stroke-dasharray:6 4",
    "unreached": "stroke:#8c959f,stroke-dasharray:2 4",
}
_BLAMED = "stroke:#bf8700,stroke-width:4px,fill:#fff1b8,color:#1f2328"
# Mermaid takes any line that holds `direction LR` for that statement, even within quotes.
_AFTER_DIRECTION = re.compile("(?<=direction) ")


def flowchart(picture: Picture) -> str:
    ids = {name: f"n{index}" for index, name in enumerate(picture.nodes)}
    lines = [*_nodes(picture, "", ids), *_edges(picture, ids)]
    for name, node in picture.nodes.items():
        lines.append(f"class {ids[name]} {'blamed' if node.blamed else node.traffic.state}")
    lines += [f"classDef {state} {stroke},fill:none" for state, stroke in _STROKES.items()]
    # A comment is narrow, so only a graph that fans out widely runs from left to right.
    fan_out = max(Counter(source for source, _ in picture.edges).values(), default=0)
    opening = "flowchart LR" if fan_out > 5 else "flowchart TB"
    return "\n  ".join([opening, *lines, f"classDef blamed {_BLAMED}"])


def _nodes(picture: Picture, parent: str, ids: dict[str, str]) -> Iterator[str]:
    for node in picture.children(parent):
        if picture.children(node.name):
            yield f"subgraph {ids[node.name]} [{_label(node, ' · ')}]"
            yield from _nodes(picture, node.name, ids)
            yield "end"
        elif node.terminal:
            yield f'{ids[node.name]}(["{node.label}"])'
        else:
            yield f"{ids[node.name]}({_label(node, '<br>')})"


def _label(node: Node, gap: str) -> str:
    parts = (wording.clip(node.label, _LONGEST_NAME), str(node.traffic), node.blame)
    text = gap.join(map(mermaid, filter(None, parts)))
    return '"' + _AFTER_DIRECTION.sub("#32;", text) + '"'


def _edges(picture: Picture, ids: dict[str, str]) -> Iterator[str]:
    styles: dict[str, list[str]] = defaultdict(list)
    for index, ((source, target), traffic) in enumerate(picture.edges.items()):
        label = "" if traffic.state == "unreached" else f'|"{mermaid(str(traffic))}"|'
        yield f"{ids[source]} -->{label} {ids[target]}"
        width = 1 + round(4 * picture.weight(traffic))
        styles[f"{_STROKES[traffic.state]},stroke-width:{width}px"].append(str(index))
    yield from (f"linkStyle {','.join(indexes)} {style}" for style, indexes in styles.items())
