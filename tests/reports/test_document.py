"""Any builder's blocks, in every format."""

import io
import json
import textwrap
from html import unescape
from typing import Any

import pytest

import ageval.reports
from ageval.core.values import plural
from ageval.reports import document as blocks
from ageval.reports import wording, write_document
from ageval.reports.builders.case import build_case
from ageval.reports.document import Document, Priority, Table
from ageval.reports.plots import Trend, TrendPoint

ATTACK = "<img src=x>\x1b[31m"
FORMATS = ["terminal", "markdown", "html"]


def rendered(document, format, **options):
    write_document(document, format, out := io.StringIO(), **options)
    return out.getvalue()


def text_blocks(text):
    """One of each kind of block that all formats show, with `text` in it."""
    points = [TrendPoint(value, str(value), "today") for value in (1, 2)]
    detail = blocks.Detail(text, folded=[text])
    return [
        blocks.Findings([blocks.FindingRow("broken", text)]),
        blocks.Notes([text]),
        blocks.Warnings([text]),
        blocks.NextSteps(advice=[text]),
        blocks.Table(text, [text], [[text]]),
        blocks.NumberTable(text, ["Name", text], [blocks.NumberRow([text, "1"])]),
        blocks.NameLists(text, {text: [text]}),
        blocks.Cards([blocks.Card(text, "", [text])]),
        blocks.Hunks(text, [blocks.HunkGroup(text, [blocks.Hunk(text, text)])], [text]),
        blocks.CaseList("broken", [text], lambda case_id: text),
        blocks.Causes([blocks.CauseRow(text, "", text, "", {"broken": 1}, ["a"], [detail])]),
        blocks.ChangeList([blocks.ChangeRow("prompt", text, ["a"])]),
        blocks.Reroutes([blocks.Reroute(text, text, ["a"])]),
        blocks.Trends([Trend(text, text, points)]),
    ]


@pytest.mark.parametrize("is_compact", [False, True])
@pytest.mark.parametrize("format", FORMATS)
def test_every_block_is_shown_and_its_text_stays_text(format, is_compact):
    for block in text_blocks(f"needle{ATTACK}"):
        figures = {ATTACK: ATTACK}
        document = Document(ATTACK, ATTACK, [block], figures=figures, is_compact=is_compact)
        text = rendered(document, format)
        assert "needle<img src=x>" in unescape(text), block
        assert "\x1b" not in text, block
        assert format == "terminal" or "<img" not in text, block


@pytest.mark.parametrize("format", FORMATS)
def test_the_steps_of_a_case_are_shown_in_every_format(format, helpdesk):
    text = rendered(build_case("refund-gift", [helpdesk.old, helpdesk.new]), format)
    (line,) = (line for line in text.splitlines() if "days: 14" in line and "≠" in line)
    assert "days: 30" in line


@pytest.mark.parametrize("format", FORMATS)
def test_an_empty_block_and_one_for_another_format_are_left_out(format):
    others = [name for name in FORMATS if name != format]
    tables = [Table("Empty", ["A"], []), Table("Elsewhere", ["A"], [["a"]], formats=others)]
    assert rendered(Document("T", "h", tables), format) == rendered(Document("T", "h"), format)


def test_a_block_of_higher_priority_keeps_more_of_its_rows():
    def table(name, priority):
        return Table(name, ["Row"], [[f"{name}-{n}"] for n in range(100)], priority=priority)

    tables = [table("minor", Priority.LOW), table("major", Priority.HIGH)]
    document = Document("T", "h", tables, is_compact=True)
    text = rendered(document, "terminal")
    assert (text.count("minor-"), text.count("major-")) == (5, 20)
    assert "… 95 more" in text and "… 80 more" in text
    assert rendered(document, "terminal", everything=True).count("minor-") == 100


def test_the_builder_in_the_packages_docstring_works():
    (example,) = (part for part in ageval.reports.__doc__.split("\n\n") if "def build_" in part)
    names = {**vars(blocks), "Any": Any, "wording": wording, "plural": plural}
    exec(textwrap.dedent(example), names)
    data = {"nodes": [{"name": "triage", "ms": 1200}], "warnings": []}
    document = names["build_slowest"](data)
    assert all("1,200" in rendered(document, format) for format in FORMATS)
    assert json.loads(rendered(document, "json")) == data
