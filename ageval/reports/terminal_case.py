"""One case in the terminal, step by step. Two runs stand side by side."""

from collections.abc import Iterator, Sequence
from itertools import zip_longest
from typing import TextIO

from ageval.analysis.comparison import Comparison
from ageval.analysis.policy import Policy
from ageval.analysis.run import Run
from ageval.core.errors import AgevalError, suggest
from ageval.core.values import nfc
from ageval.reports.case_view import Cell, Ending, Fact, story_of
from ageval.reports.screen import Screen, pad, wrap

Line = tuple[str, str]  # text and style

_DIVIDER = " │ "
_STYLES = {"pass": "green", "fail": "red", "error": "red", "unscored": "yellow"}


def write(case_id: str, runs: Sequence[Run], out: TextIO) -> None:
    case_id = nfc(case_id)
    results = [run.result(case_id) if case_id in run.cases else None for run in runs]
    if not any(results):
        known = {each for run in runs for each in run.cases}
        raise AgevalError(f"there is no case {case_id!r}. {suggest(case_id, known)}")
    cause = Comparison(runs[0], runs[1], Policy()).causes.get(case_id) if len(runs) == 2 else None
    story, page = story_of(results, cause), _Page(Screen(out), len(runs))
    page.screen.line((case_id, "bold"))
    for fact in [*story.given, *([Fact("cause", str(cause))] if cause else [])]:
        for line in _fact(fact, page.screen.width):
            page.screen.line(line)
    page.screen.line()
    sides = zip(("old: ", "new: ") if len(runs) == 2 else ("",), runs, strict=True)
    page.row([page.lines(side + run.manifest.target, "bold") for side, run in sides])
    page.rule()
    for beat in story.beats:
        page.row([list(page.step(cell, beat.mark)) if cell else [] for cell in beat.cells])
    if story.beats:
        page.rule()
    page.row([list(page.outputs(ending)) if ending else [] for ending in story.endings])
    page.row([list(page.checks(ending)) for ending in story.endings])


def _fact(fact: Fact, width: int) -> Iterator[Line]:
    margin = "≠ " if fact.differs else "  "
    for text in f"{fact.label}: {fact.text}".split("\n"):
        for line in wrap(text, width - 4):
            yield margin + line, "yellow" if fact.differs else ""
            margin = "    "


class _Page:
    """Writes rows with a column for each side."""

    def __init__(self, screen: Screen, sides: int) -> None:
        self.screen, self.sides = screen, sides
        self.width = (screen.width - len(_DIVIDER) * (sides - 1)) // sides

    def row(self, sides: list[list[Line]]) -> None:
        for *left, last in zip_longest(*sides, fillvalue=("", "")):
            padded = ([(pad(text, self.width), style), (_DIVIDER, "dim")] for text, style in left)
            self.screen.line(*(part for parts in padded for part in parts), last)

    def rule(self) -> None:
        self.screen.line(("─┼─".join(["─" * self.width] * self.sides), "dim"))

    def lines(self, text: str, style: str, indent: str = "") -> list[Line]:
        return [(indent + line, style) for line in wrap(text, self.width - len(indent))]

    def step(self, cell: Cell, mark: str) -> Iterator[Line]:
        indent = "  " * min(cell.depth, 3)
        remarks = [cell.remark, "first differing write" if mark == "first" else ""]
        title = ("≠ " if mark == "fork" else "") + cell.node
        title += f" ({', '.join(filter(None, remarks))})" if any(remarks) else ""
        yield from self.lines(title, "yellow" if mark else "bold", indent)
        for fact in cell.facts:
            for text, style in _fact(fact, self.width - len(indent)):
                yield indent + text, style

    def outputs(self, ending: Ending) -> Iterator[Line]:
        for fact in ending.facts:
            yield from _fact(fact, self.width)

    def checks(self, ending: Ending | None) -> Iterator[Line]:
        if ending is None:
            yield "not in this run", "dim"
            return
        trials = f" ({ending.trials})" if ending.trials else ""
        yield from self.lines(ending.status.upper() + trials, _STYLES[ending.status])
        for outcome, name, reason in ending.checks:
            for text, _ in _fact(Fact(f"{outcome} {name}", reason), self.width):
                yield text, "" if outcome == "pass" else _STYLES[outcome]
