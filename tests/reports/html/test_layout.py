import os
import random
import subprocess
import sys
from itertools import combinations, pairwise
from pathlib import Path

import pytest

from ageval.reports.html.layers import LayoutTooLargeError, Tier
from ageval.reports.html.layout import EdgeSpec, NodeSpec, Rectangle, lay_out

TOLERANCE = 0.01


def random_graph(seed):
    """Return a nested graph with cycles, loops, lone nodes and edges that cross borders."""
    chance = random.Random(seed)
    nodes, pairs = {}, []

    def add_graph(parent, size, depth):
        names = [f"{parent}/{index}" for index in range(size + 2)]
        tiers = [Tier.START, *[Tier.MIDDLE] * size, Tier.END]
        for name, tier in zip(names, tiers, strict=True):
            nodes[name] = NodeSpec(parent, (chance.randint(50, 160), 42), tier)
            if tier == Tier.MIDDLE and depth < 2 and chance.random() < 0.2:
                add_graph(name, chance.randint(0, 3), depth + 1)
        pairs.extend(pair for pair in pairwise(names) if chance.random() < 0.8)
        pairs.extend((chance.choice(names), chance.choice(names)) for _ in range(size))

    add_graph("", chance.randint(1, 9), 0)
    pairs.extend(tuple(chance.choices(list(nodes), k=2)) for _ in range(4))
    label_sizes = [None, (12, 14), (90, 14)]
    return nodes, {pair: EdgeSpec(chance.random(), chance.choice(label_sizes)) for pair in pairs}


def flat_graph(pairs):
    nodes = {name: NodeSpec("", (60, 42), Tier.MIDDLE) for pair in pairs for name in pair}
    return nodes, dict.fromkeys(pairs, EdgeSpec(1, None))


@pytest.fixture(scope="module", params=range(30))
def graph(request):
    nodes, edges = random_graph(request.param // 2)
    downwards = request.param % 2 == 1
    return nodes, edges, lay_out(nodes, edges, downwards=downwards), downwards


def ancestors(name):
    parts = name.split("/")
    return {"/".join(parts[:length]) for length in range(2, len(parts))}


def depth_inside(box, point):
    """Return how far the point is inside the box: 0 on its border, and less outside."""
    x, y = point
    return min(x - box.x, box.x + box.width - x, y - box.y, box.y + box.height - y)


def contains(outer, inner):
    corners = [(inner.x, inner.y), (inner.x + inner.width, inner.y + inner.height)]
    return all(depth_inside(outer, corner) > -TOLERANCE for corner in corners)


def overlap(one, other):
    width = min(one.x + one.width, other.x + other.width) - max(one.x, other.x)
    height = min(one.y + one.height, other.y + other.height) - max(one.y, other.y)
    return width > TOLERANCE and height > TOLERANCE


def points_along(path):
    points = [path.tip]
    for start in range(0, len(path.curve) - 1, 3):
        xs, ys = zip(*path.curve[start : start + 4], strict=True)
        for step in range(21):
            t = step / 20
            weights = [(1 - t) ** 3, 3 * t * (1 - t) ** 2, 3 * t**2 * (1 - t), t**3]
            x = sum(weight * value for weight, value in zip(weights, xs, strict=True))
            y = sum(weight * value for weight, value in zip(weights, ys, strict=True))
            points.append((x, y))
    return points


def test_a_subgraph_holds_its_nodes_and_no_other_boxes_overlap(graph):
    nodes, _, layout, _ = graph
    assert layout.nodes.keys() == nodes.keys()
    whole = Rectangle(0, 0, layout.width, layout.height)
    for name, box in layout.nodes.items():
        assert contains(layout.nodes.get(nodes[name].parent, whole), box)
    for one, other in combinations(nodes, 2):
        is_nested = one in ancestors(other) or other in ancestors(one)
        assert overlap(layout.nodes[one], layout.nodes[other]) == is_nested


def test_an_edge_touches_its_ends_and_avoids_other_nodes(graph):
    _, edges, layout, _ = graph
    assert layout.edges.keys() == edges.keys()
    whole = Rectangle(0, 0, layout.width, layout.height)
    for (source, target), path in layout.edges.items():
        assert abs(depth_inside(layout.nodes[source], path.curve[0])) < TOLERANCE
        assert abs(depth_inside(layout.nodes[target], path.tip)) < TOLERANCE
        points = points_along(path)
        assert min(depth_inside(whole, point) for point in points) > -TOLERANCE
        for name in layout.nodes.keys() - ancestors(source) - ancestors(target):
            assert max(depth_inside(layout.nodes[name], point) for point in points) < TOLERANCE


def test_labels_and_titles_are_clear_of_each_other_and_of_nodes_and_edges(graph):
    nodes, edges, layout, _ = graph
    texts = []
    for name, node in nodes.items():  # a node's own text, or a subgraph's title
        texts.append(Rectangle(layout.nodes[name].x, layout.nodes[name].y, *node.size))
    for edge, spec in edges.items():
        assert (layout.edges[edge].label_at is None) == (spec.label_size is None)
        if spec.label_size:
            (x, y), (width, height) = layout.edges[edge].label_at, spec.label_size
            texts.append(Rectangle(x - width / 2, y - height / 2, width, height))
    assert not any(overlap(one, other) for one, other in combinations(texts, 2))
    points = [point for path in layout.edges.values() for point in points_along(path)]
    for text in texts:
        assert contains(Rectangle(0, 0, layout.width, layout.height), text)
        assert max(depth_inside(text, point) for point in points) < TOLERANCE


def test_each_graph_flows_from_its_start_to_its_end(graph):
    nodes, _, layout, downwards = graph
    spans = {}
    for name, box in layout.nodes.items():
        spans[name] = (box.y, box.y + box.height) if downwards else (box.x, box.x + box.width)
    for first, second in combinations(nodes, 2):
        if nodes[first].parent == nodes[second].parent:
            if nodes[first].tier == Tier.START:
                assert spans[first][1] < spans[second][0]
            if nodes[second].tier == Tier.END:
                assert spans[first][1] < spans[second][1] + TOLERANCE


def test_edges_that_need_not_cross_do_not():
    pairs = [("a", "x"), ("a", "y"), ("b", "x"), ("c", "y"), ("r", "a"), ("r", "b"), ("r", "c")]
    layout = lay_out(*flat_graph(pairs))
    assert sorted("abc", key=lambda name: layout.nodes[name].y)[1] == "a"


def test_a_huge_graph_is_refused():
    chain = list(pairwise(str(number) for number in range(400)))
    shortcuts = [(source, "399") for source, _ in chain]
    with pytest.raises(LayoutTooLargeError):
        lay_out(*flat_graph(chain + shortcuts))


@pytest.mark.slow
def test_the_layout_is_the_same_whatever_the_hash_seed():
    program = (
        "from tests.reports.html.test_layout import lay_out, random_graph\n"
        "print([lay_out(*random_graph(seed)) for seed in range(6)])"
    )
    expected = str([lay_out(*random_graph(seed)) for seed in range(6)])
    for hash_seed in ("1", "2"):
        output = subprocess.check_output(
            [sys.executable, "-c", program],
            cwd=Path(__file__).parents[3],
            env={**os.environ, "PYTHONHASHSEED": hash_seed},
            text=True,
        )
        assert output.strip() == expected
