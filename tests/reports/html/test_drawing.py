from itertools import combinations

import pytest

from ageval.reports.html.drawing import drawings
from ageval.reports.picture import build_picture


def overlap(one, other):
    return (
        one.x < other.x + other.width
        and other.x < one.x + one.width
        and one.y < other.y + other.height
        and other.y < one.y + one.height
    )


@pytest.mark.parametrize("subject", ["helpdesk", "hostile"])
def test_everything_is_drawn_and_only_a_subgraph_lies_under_a_node(subject, request):
    picture = build_picture(request.getfixturevalue(subject))
    (drawing,) = drawings(picture)
    assert {box.node.name for box in drawing.boxes} == set(picture.nodes)
    assert {arrow.edge for arrow in drawing.arrows} == set(picture.edges)
    for earlier, later in combinations(drawing.boxes, 2):
        assert overlap(earlier, later) == (earlier.node.name in picture.lineage(later.node.name))
