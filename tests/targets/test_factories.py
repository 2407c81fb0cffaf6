from inspect import signature

import pytest

from ageval.targets.factories import builds_a_graph

graph = None


@pytest.mark.parametrize(
    ("function", "builds"),
    [
        (lambda cfg: None, True),
        (lambda anything: graph, True),
        (lambda given: graph.invoke(given), False),
        (lambda given: {"label": given["text"]}, False),
    ],
)
def test_a_served_factory_is_told_from_a_function_of_the_input(function, builds):
    assert builds_a_graph(function, list(signature(function).parameters.values())) == builds
