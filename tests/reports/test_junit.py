from xml.etree import ElementTree

import ageval
from ageval.analysis.diff import Diff
from ageval.analysis.policy import Policy
from tests.reports import graphs


def outcomes(text):
    """Each test's outcome, after checking that the suite's totals add up."""
    suite = ElementTree.fromstring(text).find("testsuite")
    tests = suite.findall("testcase")
    assert int(suite.get("tests")) == len(tests)
    for total, tag in {"failures": "failure", "errors": "error", "skipped": "skipped"}.items():
        assert int(suite.get(total)) == len(suite.findall(f"testcase/{tag}"))
    return {test.get("name"): test[0].tag if len(test) else "passed" for test in tests}


def having(outcome, found):
    return {name for name in found if found[name] == outcome}


def test_broken_cases_fail_with_their_cause_and_known_failures_are_skipped(helpdesk, report):
    text = report(helpdesk, "junit")
    found = outcomes(text)
    assert len(found) == len(graphs.TICKETS) + 1
    assert having("failure", found) == {"gate", *helpdesk.broken}
    assert having("skipped", found) == {"parcel"}
    failure = ElementTree.fromstring(text).find(".//testcase[@name='refund-delivery']/failure")
    assert "expected refund, got shipping" in failure.get("message")
    assert "cause: after triage: refund → research" in failure.text


def test_only_what_blocks_is_a_failure(helpdesk, report):
    def found(*kinds):
        return outcomes(report(Diff(helpdesk.old, helpdesk.new, Policy(kinds)), "junit"))

    assert having("failure", found("cost")) == {"gate"}
    assert having("failure", found("path")) == {"gate", *helpdesk.path_changes}
    assert having("failure", found("edited")) == set()
    assert having("skipped", found("edited")) == {"parcel", *helpdesk.broken}


def test_an_inconclusive_diff_or_run_is_never_green(report):
    def offline(text):
        raise ConnectionError("no route")

    cases = [ageval.Case(id="a", input="x", checks=[{"equals": "x"}])]
    change = ageval.diff(lambda text: text, offline, cases)
    for subject in (change, change.new):
        assert outcomes(report(subject, "junit")) == {"gate": "error", "a": "error"}


def test_a_run_blocks_nothing(helpdesk, report):
    found = outcomes(report(helpdesk.new, "junit"))
    assert having("skipped", found) == {"gate", "parcel", *helpdesk.broken}
    assert len(having("passed", found)) == 4


def test_users_text_stays_text(hostile, report):
    found = outcomes(report(hostile, "junit"))
    assert len(having("failure", found)) == len(graphs.HOSTILE) + 1
    assert set(graphs.HOSTILE[:3]) <= found.keys()


def test_two_ids_never_share_a_name(report):
    ids = ["a\tb", "a\\tb", "a\nb", "a\\nb", "a\\t\t", "a\t\\t", "a b"]
    run = ageval.run(lambda text: text, [ageval.Case(id=each, input="x") for each in ids])
    names = outcomes(report(run, "junit")).keys() - {"gate"}
    assert len(names) == len(ids) and {"a\\tb", "a b"} <= names
