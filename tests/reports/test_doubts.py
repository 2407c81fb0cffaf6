"""Doubts about which version a run is of, in every report."""

import io

import pytest

import ageval
from ageval.cli.output import run_status
from ageval.core.diagnostics import doubt
from ageval.reports import write_report
from ageval.reports.alert import result_alert

DOUBT = "It read a file of the working tree"


@pytest.fixture
def run():
    run = ageval.run(str.upper, [ageval.Case(input="a", checks=[{"equals": "A"}])])
    run.manifest.report(doubt("read_working_tree", DOUBT))
    run.location = "stored"
    return run


def report(subject, format):
    write_report(subject, format, out := io.StringIO())
    return out.getvalue()


@pytest.mark.parametrize("format", ["terminal", "json", "markdown", "html"])
def test_a_run_shows_its_doubts_and_offers_no_accept(run, format):
    text = report(run, format)
    assert DOUBT in text
    assert "ageval accept" not in text


@pytest.mark.parametrize("format", ["terminal", "json", "markdown", "html", "junit"])
def test_a_diff_shows_the_doubts_of_a_side(run, format):
    assert DOUBT in report(ageval.diff(run, str.upper), format)


def test_a_run_with_doubts_is_inconclusive(run):
    assert run_status(run) == 3
    assert "<error" in report(run, "junit")
    assert DOUBT in result_alert(run)[1]
