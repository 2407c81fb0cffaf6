"""The terminal report: may I ship, what broke, why, what else changed, what do I type next."""

import re
from collections.abc import Iterator, Sequence
from typing import TextIO, TypeVar

from ageval.analysis.diff import Diff
from ageval.analysis.run import Run
from ageval.core.values import plural
from ageval.reports import wording
from ageval.reports.diff_view import diff_view
from ageval.reports.run_view import run_view
from ageval.reports.screen import GAP, Screen, columns, flow, width_of
from ageval.reports.view import Group, Table, View

Item = TypeVar("Item")
Section = tuple[str, list[str]]  # its label and its lines

_SCREENFUL = 48  # lines
_LIMITS = (20, 10, 6, 4, 2)  # items in a section: the first that fits a screen is used
_LONGEST_NOTE = 240
_STYLES = {
    **dict.fromkeys(("regression", "Broken", "Effects", "Failed", "Error"), "red"),
    **dict.fromkeys(("pass", "Fixed"), "green"),
    **dict.fromkeys(("inconclusive", "Unconfirmed", "Unscored", "Flaky", "Warning"), "yellow"),
}
_MORE = [
    ["ageval show --all", "the whole report"],
    ["ageval show --open", "the picture, in a browser"],
    ["ageval show --case ID", "one case, step by step"],
]
_WORD = re.compile(r"(?:`[^`]*`|[^ ])+")  # a command in backticks is one word


def write(subject: Run | Diff, out: TextIO, everything: bool = False) -> None:
    view = diff_view(subject) if isinstance(subject, Diff) else run_view(subject)
    screen = Screen(out)
    for limit in (None,) if everything else _LIMITS:
        body = _Body(view, screen, limit)
        if body.height <= _SCREENFUL:
            break
    _write_heading(view, screen)
    body.write()
    if view.closing:
        screen.line()
    for line in view.closing.splitlines():
        screen.line((line, "dim"))
    if view.command:
        screen.line((view.command, "cyan"))


def _write_heading(view: View, screen: Screen) -> None:
    figures = [f"{name} {value}" for name, value in view.figures.items()]
    opening = GAP.join(filter(None, (view.title, view.headline)))
    first, *rest = flow([opening, *figures], screen.width, GAP * 2)
    screen.line((view.title, _STYLES.get(view.verdict, "bold")), first.removeprefix(view.title))
    for line in rest:
        screen.line(line)


class _Body:
    """The sections, each cut to `limit` items."""

    def __init__(self, view: View, screen: Screen, limit: int | None) -> None:
        self.view, self.screen, self.limit = view, screen, limit
        self.cut = False
        self.indent = max(map(len, ["Structure", *(group.title for group in view.groups)])) + 2
        self.room = screen.width - self.indent
        blocks = ([each for each in block if each[1]] for block in self._blocks())
        self.blocks = [block for block in blocks if block]

    @property
    def height(self) -> int:
        return sum(1 + sum(len(lines) for _, lines in block) for block in self.blocks)

    def write(self) -> None:
        for block in self.blocks:
            self.screen.line()
            for label, lines in block:
                for index, line in enumerate(lines):
                    margin = ("" if index else label).ljust(self.indent)
                    style = "dim" if line.startswith("… ") else ""
                    self.screen.line((margin, _STYLES.get(label, "bold")), (line, style))

    def _blocks(self) -> Iterator[list[Section]]:
        view = self.view
        yield [("Reason", self._prose(self._reasons()))]
        yield [(group.title, self._cases(group)) for group in view.groups]
        yield [("Blame", self._blame())]
        yield [("Why", self._causes())]
        yield [("Changes", self._changes())]
        yield [("Paths", self._paths())]
        yield [("Coverage" if view.verdict == "run" else "Structure", self._structure())]
        if view.verdict == "run":
            yield [
                ("Metrics", flow((" ".join(row) for row in self._rows(view.metrics)), self.room))
            ]
        else:
            yield [("Metrics", self._table(view.metrics))]
        yield [("Tags", self._table(view.tags))]
        if view.verdict == "run" or self.limit is None:
            yield [("Hotspots" if view.verdict == "run" else "Calls", self._table(view.nodes))]
        else:
            yield [("Calls", self._calls())]
        yield [("Dollars", self._table(view.dollars))]
        warnings, more = self._first(view.warnings)
        yield [("Warning", self._prose(warnings) + more)]
        yield [("More", columns(_MORE) if self.cut else [])]

    def _first(self, items: Sequence[Item], times: float = 1) -> tuple[Sequence[Item], list[str]]:
        """The items that fit, and a line that counts the rest."""
        if self.limit is None or len(items) <= (limit := round(self.limit * times)) + 1:
            return items, []
        self.cut = True
        return items[:limit], [f"… {len(items) - limit:,} more"]

    def _prose(self, texts: Sequence[str]) -> list[str]:
        if not self.screen.is_terminal:
            return list(texts)
        return [line for text in texts for line in flow(_WORD.findall(text), self.room, " ")]

    def _reasons(self) -> list[str]:
        """Leave out what the headline and the lists under it already say."""
        return [text for _, text in self.view.findings if text not in self.view.restated]

    def _cases(self, group: Group) -> list[str]:
        entries, more = self._first(group.entries, 2 if group is self.view.groups[0] else 1)
        ids = [name for name, _ in entries]
        notes = [
            group.note(case) if group.has_advice(case) else self._note(group.note(case))
            for _, case in entries
        ]
        lines = columns(list(zip(ids, notes, strict=True)))
        if self.screen.is_terminal and any(notes) and max(map(width_of, lines)) > self.room:
            lines = []
            for case_id, note in zip(ids, notes, strict=True):
                lines += [case_id, *(f"  {x}" for x in flow(note.split(), self.room - 2, " "))]
        return lines + more

    def _note(self, note: str) -> str:
        if self.limit is None:
            return note
        self.cut |= len(note) > _LONGEST_NOTE
        return wording.clip(note, _LONGEST_NOTE)

    def _causes(self) -> list[str]:
        causes, more = self._first(self.view.causes, 1.5)
        routes = iter(columns([[why.place, why.change] for why in causes if why.place]))
        rows = [
            [next(routes) if why.place else why.change, why.effect, why.aside] for why in causes
        ]
        lines = []
        for why, line in zip(causes, columns(rows), strict=True):
            details, others = self._first(why.details)
            lines += [line, *(f"  {each}" for each in (*details, *others))]
        return lines + more

    def _changes(self) -> list[str]:
        changes, more = self._first(self.view.changes, 1.5)
        return columns([[each.text, each.extent] for each in changes]) + more

    def _blame(self) -> list[str]:
        lines = []
        for each in self.view.blame:
            for patch in each.patches:
                lines += [self._note(f"{patch.place}{GAP}{patch.origin}")]
                lines += [self._note(f"  {line}") for line in patch.lines]
            lines += self._prose([each.text])
        return lines + self._prose(self.view.blame_notes)

    def _paths(self) -> list[str]:
        reroutes, more = self._first(self.view.reroutes, 0.5)
        lines = []
        for each in reroutes:
            if each.gist and self.limit:
                lines += [f"{plural(len(each.ids), 'case')}: {each.gist}"]
                continue
            named = wording.some(each.ids, self.limit and 2)
            self.cut |= self.limit is not None and len(each.ids) > 2
            lines += [self._note(f"{plural(len(each.ids), 'case')}: {named}")]
            lines += [self._note(f"  - {each.old}")]
            lines += [self._note(f"  + {each.new}")]
        return lines + more

    def _structure(self) -> list[str]:
        lines = []
        for title, names in self.view.structure.items():
            shown, _ = self._first(names)
            lines.append(f"{title.lower()}: {wording.some(names, len(shown))}")
        return self._prose(lines)

    def _rows(self, table: Table) -> list[Sequence[str]]:
        return [row.cells for row in table.rows if row.notable or self.limit is None]

    def _table(self, table: Table) -> list[str]:
        notable = [row for row in table.rows if row.notable or row.note or self.limit is None]
        rows, more = self._first(notable, 3 if table is self.view.metrics else 1)
        if not rows:
            return []
        header = ["", *(title.lower() for title in table.header[1:]), ""]
        return columns([header, *([*row.cells, row.note] for row in rows)], numbers=True) + more

    def _calls(self) -> list[str]:
        rows, more = self._first(self._rows(self.view.nodes), 1.5)
        return flow([*(f"{row[0]} {row[1]}" for row in rows), *more], self.room)
