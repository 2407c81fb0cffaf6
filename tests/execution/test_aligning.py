"""Lining two runs up: selections, and cases under another id."""

from dataclasses import replace

import pytest

import ageval
from ageval import Case
from ageval.analysis.diff import Diff
from ageval.datasets.golden.loading import CaseSelection
from ageval.execution.aligning import align_runs
from tests.graphs import ScriptedModel, chain, logs

CASES = [Case(input=name, tags=[name[0]], expect={"ok": True}) for name in ("a1", "a2", "b1")]


def selected(target, cases, selection):
    run = ageval.run(target, selection.apply(cases))
    run.manifest.selection = True
    return run


def passes(name):
    return {"ok": True}


@pytest.mark.parametrize(
    ("selection", "removed"),
    [(CaseSelection(["a"]), ["a2"]), (CaseSelection(["b"]), []), (CaseSelection(ids=["a1"]), [])],
)
def test_a_tag_hides_no_removed_case(selection, removed):
    old, rest = ageval.run(passes, CASES), [CASES[0], CASES[2]]
    for new in (selected(passes, rest, selection), ageval.run(passes, rest)):
        assert Diff(*align_runs(old, new, selection)).removed == removed


def test_a_case_beyond_the_limit_is_not_removed():
    selection = CaseSelection(["a"], limit=1)
    runs = align_runs(ageval.run(passes, CASES), selected(passes, CASES, selection), selection)
    assert Diff(*runs).removed == []


def test_a_new_id_hides_no_break():
    renamed = [replace(CASES[0], id="first"), *CASES[1:]]
    change = ageval.diff(ageval.run(passes, CASES), lambda name: {"ok": name != "a1"}, renamed)
    assert (change.broken, change.added, change.removed) == (["first"], [], [])
    assert change.warnings == ["Compared although the id changed: 1 case."]


def test_selecting_cases_that_call_no_model_does_not_make_node_calls_a_cost():
    def ask(state):
        return {"note": state["n"] and ScriptedModel().invoke("hi").content}

    cases, selection = [Case(input={"n": n}) for n in (0, 1)], CaseSelection(ids=["n=0"])
    new = selected(chain(ask=ask, more=logs("")), cases, selection)
    assert Diff(*align_runs(ageval.run(chain(ask=ask), cases), new, selection)).verdict == "pass"
    no_model = ageval.run(chain(ask=logs("")), cases)
    assert Diff(*align_runs(no_model, new, selection)).reasons == ["cost"]
