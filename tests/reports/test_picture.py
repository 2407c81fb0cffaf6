import random
from itertools import combinations, pairwise

import pytest
from langgraph.graph import END, START, StateGraph

import ageval
from ageval.analysis.diff import Diff
from ageval.reports.html.drawing import drawings
from ageval.reports.picture import build_picture
from tests.reports.graphs import Ticket


def tangle(seed, size, depth=0):
    """A chain with subgraphs in it, and declared loops and shortcuts of which few are taken."""
    chance = random.Random(seed)
    names = [f"step_{index}" for index in range(size)]
    builder = StateGraph(Ticket)
    builder.add_edge(START, names[0])
    for name, following in pairwise([*names, END]):
        nests = depth < 2 and chance.random() < 0.15
        inner = tangle(chance.random(), 3, depth + 1) if nests else lambda state: {"days": 1}
        builder.add_node(name, inner)
        near = names[max(0, names.index(name) - 4) :][:9]
        targets = [following, *chance.sample(near, chance.choice([0, 0, 1, 2]))]
        builder.add_conditional_edges(name, lambda state, to=following: to, targets)
    return builder.compile()


def tangled_diff(seed, size):
    cases = [ageval.Case(input={"text": "x"}, config={"recursion_limit": 200})]
    return ageval.diff(tangle(seed, size), tangle(seed + 0.5, size), cases)


@pytest.mark.parametrize(("seed", "size"), [(0, 45), *enumerate(range(2, 12))])
def test_boxes_never_overlap_and_subgraphs_hold_their_nodes(seed, size, capfd):
    picture = build_picture(tangled_diff(seed, size))
    drawing = drawings(picture)[-1]
    assert len(drawing.arrows) == len(picture.edges)
    for a, b in combinations(drawing.boxes, 2):
        across = a.x < b.x + b.width and b.x < a.x + a.width
        down = a.y < b.y + b.height and b.y < a.y + a.height
        assert (across and down) == (a.node.name in picture.lineage(b.node.name))
    assert capfd.readouterr() == ("", "")


def test_a_reduced_picture_keeps_changes_and_the_way_to_them(wide):
    reduced = build_picture(wide).reduced(9)
    assert len(reduced.edges) <= 9 and (START, "classify") in reduced.edges
    leaves = {target for source, target in reduced.edges if source == "classify"}
    assert leaves and all((leaf, END) in reduced.edges for leaf in leaves)
    assert all(reduced.nodes[leaf].traffic.changed for leaf in leaves)


def test_the_picture_counts_as_the_cost_does_when_cases_are_added(helpdesk):
    change = Diff(helpdesk.old.only(["late", "return"]), helpdesk.new)
    nodes = build_picture(change).nodes
    for name, calls in change.cost["nodes"].items():
        assert nodes[name].traffic.counts == (calls["old"], calls["new"])
    assert nodes["triage"].traffic.state == "same"
