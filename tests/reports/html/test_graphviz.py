import pytest

from ageval.core.errors import AgevalError
from ageval.reports.html.graphviz import lay_out


def test_the_program_is_found_though_its_environment_is_not_activated(monkeypatch):
    monkeypatch.setenv("PATH", "")
    first, second = lay_out(["a -> b"])["objects"]
    assert (first["name"], second["name"]) == ("a", "b") and first["pos"] != second["pos"]


def test_a_failure_says_what_graphviz_said():
    with pytest.raises(AgevalError, match=r"could not lay out .*syntax error"):
        lay_out(["a ->"])
