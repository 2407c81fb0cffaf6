import io
import re
import subprocess
import sys
from pathlib import Path

import pytest
from langgraph.graph import START, StateGraph
from rich.cells import cell_len

import ageval
from ageval.analysis.run import Run
from ageval.core.errors import AgevalError
from ageval.core.records import Attempt, Manifest, Score
from ageval.execution.progress import WaitingTime
from ageval.reports import format_for_path, wording, write_document, write_report
from ageval.reports.builders.case import build_case
from ageval.reports.document import Document, NumberRow, NumberTable
from ageval.reports.screen import Screen, styled
from tests.graphs import State, chain
from tests.reports import graphs
from tests.support import cli, write, write_jsonl


class Terminal(io.StringIO):
    def isatty(self):
        return True


def line_with(text, part):
    return next(line for line in text.splitlines() if part in line)


def case_text(case_id, *runs):
    out = io.StringIO()
    write_document(build_case(case_id, runs), "terminal", out)
    return out.getvalue()


def test_a_diff_answers_in_order(helpdesk, report):
    text = report(helpdesk, "terminal")
    assert text.startswith("REGRESSION   3 broken, 1 fixed")
    labels = ["Broken", "Fixed", "Still failing", "Why", "Paths", "Structure", "Tags", "Calls"]
    places = [text.index(f"\n{label} ") for label in labels]
    assert places == sorted(places)
    assert "accuracy 75.0% → 50.0%" in text
    assert re.search(r"Broken +refund-delivery +label: expected refund, got shipping\n", text)
    assert "expected shipping, got other" in line_with(text, "Still failing")
    assert re.search(r"after triage +refund → research.* 2 broken", text)
    assert "nodes added: clarify" in text and "nodes removed: small_talk" in text
    assert "korean" in line_with(text, "worst tag")
    assert text.endswith("\nageval accept 'my runs/new'\n")


@pytest.mark.parametrize("separator", ["   ", " → ", " · ", " │ "])
def test_right_to_left_text_does_not_draw_in_what_follows_it(separator):
    line = f"שלום עולם{separator}3 → 4"
    outputs = Terminal(), io.StringIO()
    for out in outputs:
        for written in (line, styled(line, "cyan"), "plain   3 → 4"):
            Screen(out).write_line(written)
    marked, code, plain = outputs[0].getvalue().splitlines()
    assert marked == f"\u200eשלום עולם \u200e{separator[1:]}3 \u200e→ 4"
    assert "\u200e" not in code + plain + outputs[1].getvalue()


def test_korean_lines_up(helpdesk, report):
    lines = [x for x in report(helpdesk, "terminal").splitlines() if "got shipping" in x]
    assert len(lines) == 2 and "배송비" in lines[1]
    assert len({cell_len(line[: line.index("label:")]) for line in lines}) == 1


def test_hundreds_of_changes_keep_to_a_screen_and_say_how_to_see_the_rest(wide, report):
    text, everything = report(wide, "terminal"), report(wide, "terminal", everything=True)
    assert len(text.splitlines()) <= 55
    broken = text[text.index("\nBroken") : text.index("\nWhy")]
    shown = sum(case_id in broken for case_id in wide.broken)
    assert shown and f"… {len(wide.broken) - shown} more" in broken
    assert all(f"ageval show {flag}" in text for flag in ("--all", "--open", "--case ID"))
    assert all(case_id in everything for case_id in wide.broken)
    assert " more" not in everything
    assert "ageval accept" not in text  # the run is not stored


def test_colour_is_for_terminals_only(helpdesk, report, monkeypatch):
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.delenv("NO_COLOR", raising=False)
    assert "\x1b" not in report(helpdesk, "terminal")
    write_report(helpdesk, "terminal", coloured := Terminal())
    assert coloured.getvalue().startswith("\x1b[1;31mREGRESSION\x1b[0m")
    monkeypatch.setenv("NO_COLOR", "1")
    write_report(helpdesk, "terminal", plain := Terminal())
    assert "\x1b" not in plain.getvalue()


def test_users_text_stays_text(hostile, report):
    texts = [report(subject, "terminal", everything=True) for subject in (hostile, hostile.new)]
    for text in (*texts, case_text(graphs.HOSTILE[3], hostile.old, hostile.new)):
        assert not re.search("[\x00-\x09\x0b-\x1f\x9b\u202e]", text)
        assert r"\x1b[31mred" in text and "[bold]x[/bold] [/oops]" in text


def test_a_run_gives_coverage_and_hotspots_and_is_no_gate(helpdesk, report):
    text = report(helpdesk.new, "terminal")
    assert text.startswith("RUN   4 of 8 passed, 4 failed")
    assert "95% interval 21.5% to 78.5%" in text
    assert "nodes never reached: escalate" in text and "triage → escalate" in text
    assert re.search(r"\n +triage +8 +8 ", text[text.index("Hotspots") :])
    assert "is no gate" in text and "stored as my runs/new" in text


def test_a_run_that_exits_3_does_not_say_that_its_status_is_unchanged(report):
    run = ageval.run(lambda given: given["author"], [ageval.Case(id="a", input={})])
    assert run.summary.inconclusive
    assert "is no gate" not in report(run, "terminal")


def test_a_run_without_checks_says_so(report):
    run = ageval.run(graphs.helpdesk(1), [ageval.Case(input={"text": "hi"})])
    text = report(run, "terminal")
    assert "1 case, paths and cost only" in text and "accuracy" not in text


def test_flaky_and_quarantined_cases_come_with_their_evidence(report):
    answers = iter(["no", "yes", "yes"])
    cases = [
        ageval.Case(id="wavers", input="a", checks=[{"equals": "yes"}]),
        ageval.Case(id="known", input="b", checks=[{"equals": "no"}], quarantine="BUG-1"),
    ]
    old = ageval.run(lambda text: "yes", cases, trials=3)
    new = ageval.run(lambda text: next(answers) if text == "a" else "yes", cases, trials=3)
    text = report(ageval.diff(old, new), "terminal")
    assert text.startswith("PASS, 1 flaky")
    assert "3 of 3 before, 2 of 3 now" in line_with(text, "wavers")
    assert "known is quarantined (BUG-1): it passed 0 of 3" in text
    text = report(new, "terminal")
    assert "pass^3 0.0%" in text and "passed 2 of 3" in line_with(text, "wavers")


@pytest.mark.parametrize(("mean", "shown"), [(47622.333, "47,622"), (18.667, "18.7"), (3.0, "3")])
def test_only_a_small_mean_has_a_decimal(mean, shown):
    assert wording.count(mean) == shown


def test_a_tag_that_is_on_every_case_gets_no_row(report):
    cases = [
        ageval.Case(id=name, input=name, checks=[{"equals": name}], tags=["observed", f"is-{name}"])
        for name in "ab"
    ]
    change = ageval.diff(lambda text: text, lambda text: "a", cases)
    for subject in (change, change.new):
        text = report(subject, "terminal")
        assert "is-b" in text and "observed" not in text
    assert "observed" in change.to_dict()["tags"]


def test_a_column_that_no_shown_row_fills_has_no_heading():
    rows = [NumberRow(["a", "1", "", ""]), NumberRow(["b", "2", "$3", ""], is_notable=False)]
    table = NumberTable("Moved", ["Part", "Change", "Dollars", "Time"], rows)
    assert table.header == ["Part", "Change", "Dollars"]
    document = Document("RUN", "", is_compact=True, blocks=[table])
    write_document(document, "terminal", out := io.StringIO())
    assert line_with(out.getvalue(), "Moved").split() == ["Moved", "change"]


def test_a_cost_regression_names_the_costliest_cases(helpdesk, report):
    assert "costliest: refund-delivery" in line_with(report(helpdesk, "terminal"), "calls rose")


def test_one_case_step_by_step(helpdesk):
    text = case_text("late", helpdesk.new)
    parts = ["My delivery is late", "\ntriage", "label: shipping", "\n  research/search"]
    parts += ['find_policy(topic="shipping") → the shipping policy', "output.answer", "PASS"]
    places = [text.index(part) for part in parts]
    assert places == sorted(places)


def test_one_case_side_by_side(helpdesk):
    text = case_text("배송비 환불되나요", helpdesk.old, helpdesk.new)
    rows = [line.split(" │") for line in text.splitlines() if " │" in line]
    assert len({cell_len(left) for left, _ in rows}) == 1
    rows = [[side.strip() for side in row] for row in rows]
    assert [side[:5] for side in rows[0]] == ["old: ", "new: "]
    assert ["triage (first differing write)"] * 2 in rows
    assert ["≠ label: refund", "≠ label: shipping"] in rows
    assert ["≠ refund", "≠ research"] in rows
    assert ["respond", "respond"] in rows
    assert ["PASS (3 of 3 passed)", "FAIL (0 of 3 passed)"] in rows


def test_a_judge_that_gave_no_reason_shows_its_score(helpdesk):
    run = helpdesk.new.only(["late"])
    attempt = run.result("late").typical
    attempt.scores = (Score("judge", True, actual="Thank you", value=4.0, scale=(1, 5)),)
    run.add(attempt)
    assert "pass judge: scored 4 of 5" in case_text("late", run)


def test_a_case_that_one_run_or_both_lack(helpdesk):
    assert "not in this run" in case_text("late", helpdesk.old.only(["hello"]), helpdesk.new)
    with pytest.raises(AgevalError, match="Did you mean 'parcel'"):
        case_text("parcle", helpdesk.new)


def test_formats_by_extension():
    names = ["a.txt", "a.json", "a.MD", "a.xml", "a.html"]
    assert [format_for_path(Path(n)) for n in names] == [
        "terminal",
        "json",
        "markdown",
        "junit",
        "html",
    ]
    with pytest.raises(AgevalError, match=r"a\.pdf.*\.html"):
        format_for_path(Path("a.pdf"))


def test_the_terminal_report_imports_nothing_slow():
    code = "import sys, ageval.reports.terminal, ageval.reports.builders.diff; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"langgraph", "langchain_core", "jinja2", "rich.console"} & {*loaded}


def fan(last):
    """Twenty-five paths, which all end in one node."""
    builder = StateGraph(State).add_node(last, lambda state: {})
    names = [f"desk_{n}" for n in range(25)]
    for name in names:
        builder.add_node(name, lambda state: {}).add_edge(name, last)
    return builder.add_conditional_edges(START, lambda state: names[state["n"]], names).compile()


def test_one_renamed_node_is_one_line(report):
    cases = [ageval.Case(input={"n": n}) for n in range(25)]
    text = report(ageval.diff(fan("reply"), fan("respond"), cases), "terminal")
    assert "25 cases" in line_with(text, "respond in place of reply") and "›" not in text


def test_a_long_path_shows_its_fork(report):
    def version(*last):
        first = [f"a_rather_long_name_{n}" for n in range(14)]
        return chain(**{name: lambda state: {} for name in (*first, *last)})

    change = ageval.diff(
        version("pay", "mail"), version("mail", "pay"), [ageval.Case(input={"n": 1})]
    )
    text = report(change, "terminal")
    assert "- … › a_rather_long_name_13 › pay › mail\n" in text
    assert "+ … › a_rather_long_name_13 › mail › pay\n" in text


def test_a_pass_with_nothing_to_approve_offers_no_accept(report):
    change = ageval.diff(graphs.helpdesk(1), graphs.helpdesk(1), graphs.TICKETS)
    change.new.location = "runs/new"
    assert "ageval accept" not in report(change, "terminal")


@pytest.mark.parametrize(
    ("attempts", "seconds", "cpu", "is_advised"),
    [(10, 1, 0.01, True), (10, 1, 0.5, False), (2, 10, 0, False), (10, 0.1, 0, False)],
)
def test_concurrency_is_suggested_where_most_of_a_run_was_waiting(
    attempts, seconds, cpu, is_advised
):
    waiting = WaitingTime()
    for _ in range(attempts):
        waiting.add(seconds, cpu)
    assert ("--concurrency" in str(waiting.advice)) == is_advised


@pytest.mark.slow
def test_only_a_run_of_one_attempt_at_a_time_gets_that_advice(tmp_path):
    write(tmp_path / "m.py", "import time\ndef f(n): time.sleep(0.7)")
    write_jsonl(tmp_path / "g.jsonl", [{"input": n} for n in range(6)])
    run = ("run", "m.py:f", "--cases", "g.jsonl")
    assert "--concurrency 8" in cli(*run, cwd=tmp_path).stderr
    assert "--concurrency" not in cli(*run, "--concurrency", 4, cwd=tmp_path).stderr


def test_checks_that_missed_the_recording_for_one_cause_share_a_line(report):
    run = Run(Manifest("agent"))
    for name, cause in {"a": "x", "b": "x", "c": "y", "d": None, "e": None}.items():
        case = ageval.Case(id=name, input=name)
        run.add_case(case, case.fingerprint())
        run.add(Attempt(name, "unscored", scores=(Score("judge", None, "no reply", cause=cause),)))
    lines = [line for line in report(run, "terminal").splitlines() if "no reply" in line]
    names = [line.removeprefix("Unscored").removesuffix("no reply").strip() for line in lines]
    assert names == ["a and 1 more", "c", "d", "e"]
