"""JUnit XML: a test for each case and one for the gate. It is red when the command is."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal, TextIO

from ageval.analysis.diff import Diff
from ageval.analysis.run import Run
from ageval.core.values import digest
from ageval.reports import diff_view, run_view
from ageval.reports.changes import describe, notes
from ageval.reports.escaping import terminal_line, xml

Outcome = Literal["passed", "failure", "error", "skipped"]
_CHANGES = 20  # in the message of the gate
_OF_VERDICT: dict[str, Outcome] = {
    "pass": "passed",
    "regression": "failure",
    "inconclusive": "error",
}


@dataclass(frozen=True, slots=True)
class Test:
    """One `testcase` element."""

    name: str
    outcome: Outcome = "passed"
    message: str = ""
    seconds: float = 0.0
    classname: str = "ageval.cases"


def write(subject: Run | Diff, out: TextIO) -> None:
    tests = list(_diff_tests(subject) if isinstance(subject, Diff) else _run_tests(subject))
    counts = Counter(test.outcome for test in tests)
    totals = (
        f'name="ageval" tests="{len(tests)}" failures="{counts["failure"]}" '
        f'errors="{counts["error"]}" time="{sum(test.seconds for test in tests):.3f}"'
    )
    out.write(f'<?xml version="1.0" encoding="UTF-8"?>\n<testsuites {totals}>\n')
    out.write(f'  <testsuite {totals} skipped="{counts["skipped"]}">\n')
    out.writelines(map(_element, tests))
    out.write("  </testsuite>\n</testsuites>\n")


def name_of(case_id: str) -> str:
    """The name of a case's test. A spelt-out control could be another id's text, hence a digest."""
    shown = terminal_line(case_id)
    return shown if shown == case_id else f"{shown} #{digest(case_id)}"


def _element(test: Test) -> str:
    name = xml(name_of(test.name))
    names = f'classname="{test.classname}" name="{name}" time="{test.seconds:.3f}"'
    if test.outcome == "passed":
        return f"    <testcase {names}/>\n"
    tag, summary = test.outcome, xml(test.message.partition("\n")[0])
    inner = f'<{tag} message="{summary}">{xml(test.message)}</{tag}>'
    return f"    <testcase {names}>{inner}</testcase>\n"


def _gate(outcome: Outcome, message: str) -> Test:
    return Test("gate", outcome, message, classname="ageval")


def _seconds(run: Run, case_id: str) -> float:
    return sum(attempt.ms for attempt in run.result(case_id).attempts) / 1000


def _diff_tests(diff: Diff) -> Iterator[Test]:
    reasons = "; ".join(diff_view.finding_text(diff, finding) for finding in diff.findings)
    changes = [f"change: {each.text} ({each.extent})" for each in notes(diff.changes)[:_CHANGES]]
    lines = [f"{diff.verdict}: {reasons}", diff.headline, *changes]
    yield _gate(_OF_VERDICT[diff.verdict], "\n".join(lines))
    deciding = _deciding(diff)
    # Where a case is in two lists, the earlier list says more.
    listed = {each: name for name, ids in reversed(diff.lists.items()) for each in ids}
    for case_id in diff.new.cases:
        kind = deciding.get(case_id) or listed.get(case_id, "not passing")
        outcome: Outcome = "passed"
        if case_id in deciding:
            outcome = _OF_VERDICT[diff.verdict]
        elif case_id in diff.new.summary.not_passing or kind in ("unscored", "quarantined"):
            outcome = "skipped"
        message = "" if outcome == "passed" else _message(diff, case_id, kind)
        yield Test(case_id, outcome, message, _seconds(diff.new, case_id))
    yield from (Test(case_id, "skipped", "removed") for case_id in diff.removed)


def _deciding(diff: Diff) -> dict[str, str]:
    """The cases that decide the verdict alone. A metric or a broad loss is the gate's failure."""
    broken = set(diff.broken)
    return {
        case_id: finding.kind
        for finding in reversed(diff.findings)
        for case_id in finding.cases
        if finding.kind not in ("metric", "cost")
        and (finding.kind != "broken" or case_id in broken)
    }


def _message(diff: Diff, case_id: str, kind: str) -> str:
    note = diff_view.case_note(diff, case_id)
    lines = [kind.replace("_", " ") + (f": {note}" if note else "")]
    if cause := diff.cause_of.get(case_id):
        lines.append(f"cause: {cause}")
    changes = diff.gate.changes
    for change in changes.explaining.get(case_id) or changes.found.get(case_id, []):
        lines.append(f"change: {describe([change])}")
    if warning := diff.new.summary.quarantined.get(case_id):
        lines.append(warning)
    return "\n".join(lines)


def _run_tests(run: Run) -> Iterator[Test]:
    summary = run.summary
    if summary.inconclusive:
        why = " ".join(summary.doubts) or "a case is unscored, or none ran to its end"
        yield _gate("error", f"inconclusive: {why}")
    else:
        yield _gate("skipped", run_view.NO_GATE)
    unscored = set(summary.unscored)
    for case_id in run.cases:
        outcome: Outcome = "passed"
        lines = []
        if status := summary.not_passing.get(case_id):
            lines.append(f"{status}: {run_view.case_note(run, case_id)}")
        if warning := summary.quarantined.get(case_id):
            lines.append(warning)
        if lines:
            outcome = "error" if case_id in unscored else "skipped"
        yield Test(case_id, outcome, "\n".join(lines), _seconds(run, case_id))
