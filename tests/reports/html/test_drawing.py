from itertools import combinations

import pytest

from ageval.reports.html import drawing as drawing_module
from ageval.reports.html import layout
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


@pytest.mark.parametrize("error", [RecursionError, ZeroDivisionError])
def test_a_layout_that_fails_leaves_the_rest_of_the_report(error, helpdesk, report, monkeypatch):
    def fail(*args, **kwargs):
        raise error

    monkeypatch.setattr(drawing_module, "lay_out", fail)
    html = report(helpdesk, "html")
    assert "could not be laid out" in html and "refund-gift" in html
    assert 'aria-label="The graph"' not in html


def test_a_graph_that_is_too_large_is_drawn_with_fewer_edges(wide, report, monkeypatch):
    monkeypatch.setattr(layout, "_SIZE_LIMIT", 60)
    picture = build_picture(wide)
    shown = len(drawings(picture)[-1].arrows)
    assert 0 < shown < len(picture.edges)
    assert f"The {shown} edges that matter most" in report(wide, "html")
