"""Harvesting: from the traffic of an agent to the cases that its golden set lacks."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import count

from ageval.core.cases import Case
from ageval.core.diagnostics import Diagnostic, note, note_texts
from ageval.core.errors import AgevalError
from ageval.core.redaction import Redactor
from ageval.core.values import brief, nfc, plural
from ageval.datasets.harvest.behaviours import behaviours_of
from ageval.datasets.harvest.coverage import Coverage
from ageval.datasets.harvest.replayable import replayable
from ageval.datasets.harvest.selection import Census, select
from ageval.datasets.harvest.threads import DAMAGE, Progress, Traffic, Unusable
from ageval.datasets.harvest.variety import Value, Variety, values_in
from ageval.datasets.harvest.writing import case_of, notes_about

_NAMES_SHOWN = 3


@dataclass(frozen=True)
class Harvest:
    """What some traffic holds, and the cases to add."""

    threads: int  # that were read
    skipped: int
    behaviours: int
    covered: int  # of those, by the set as it was
    left: int  # by neither the set nor the new cases
    share_before: float  # of the turns, those whose behaviour the set covered
    share: float
    cases: list[Case]
    diagnostics: list[Diagnostic]  # all are notes, since a harvest gives no verdict

    @property
    def warnings(self) -> list[str]:
        return note_texts(self.diagnostics)


def harvest(
    traffic: Traffic,
    golden: Sequence[Case],
    redactor: Redactor,
    limit: int | None = None,
    progress: Progress | None = None,
    values: bool = False,
) -> Harvest:
    """With `values`, a case is also added for each value of a tool's field that has only a few."""
    census, coverage, variety = Census(), Coverage(golden), Variety()
    skipped = _survey(traffic, census, coverage, variety if values else None, progress)
    notes = [*traffic.diagnostics, *(_skipping(*each, redactor) for each in skipped.items())]
    if not census.turns:
        summary = f"{traffic.name} holds no thread that can become a case."
        causes = note_texts(notes) or ["Name a source that has traffic."]
        raise AgevalError("\n".join([summary, *causes]))
    covered = coverage.keys() & census.turns.keys()
    chosen = select(census, covered)[:limit]
    names = [each.id for each in chosen]
    names = [*names, *_for_values(traffic, variety, names, golden, redactor)][:limit]
    cases, about_cases = _cases(traffic, names, golden, redactor)
    now = covered.union(*(each.shows for each in chosen))
    unread = sum(map(len, skipped.values()))
    return Harvest(
        threads=len(traffic.ids) - unread,
        skipped=unread,
        behaviours=len(census.turns),
        covered=len(covered),
        left=len(census.turns) - len(now),
        share_before=census.share(covered),
        share=census.share(now),
        cases=cases,
        diagnostics=notes + about_cases,
    )


def _survey(
    traffic: Traffic,
    census: Census,
    coverage: Coverage,
    variety: Variety | None,
    progress: Progress | None,
) -> dict[str, list[str]]:
    """Count every thread, and return those that were skipped, by the reason."""
    skipped = defaultdict(list)
    for done, name in enumerate(traffic.ids, 1):
        try:
            thread = replayable(traffic.read(name))
            behaviours = behaviours_of(thread)
            coverage.add(thread, behaviours)
            census.add(name, behaviours)
            if variety:
                variety.add(name, thread)
        except Unusable as reason:
            skipped[str(reason)].append(name)
        except DAMAGE:
            skipped["it is damaged"].append(name)
        if progress:
            progress("Threads", done, len(traffic.ids))
    return skipped


def _for_values(
    traffic: Traffic,
    variety: Variety,
    chosen: list[str],
    golden: Sequence[Case],
    redactor: Redactor,
) -> Iterator[str]:
    """More threads, each for a value that no case has."""
    if not (wanted := variety.threads()):
        return

    def values_of(name: str) -> set[Value]:
        case = case_of(replayable(traffic.read(name)), "thread", traffic.name, redactor)
        return set(values_in(case.stubs))

    had = {value for case in golden for value in values_in(case.stubs)}.union(
        *map(values_of, chosen)
    )
    for value, name in wanted.items():
        if value not in had and value in (brought := values_of(name)):  # unless it is redacted
            had |= brought
            yield name


def _cases(
    traffic: Traffic, chosen: list[str], golden: Sequence[Case], redactor: Redactor
) -> tuple[list[Case], list[Diagnostic]]:
    taken, cases, noted = {case.id for case in golden}, [], defaultdict(list)
    for name in chosen:
        thread = replayable(traffic.read(name))
        case = case_of(thread, _free_id(redactor.text(name), taken), traffic.name, redactor)
        taken.add(case.id)
        cases.append(case)
        for found in dict.fromkeys(notes_about(thread, case)):
            noted[found].append(case.id)
    return cases, [replace(each, text=f"{_some(ids)}: {each.text}") for each, ids in noted.items()]


def _free_id(wish: str, taken: set[str]) -> str:
    stem = nfc(" ".join(wish.split())) or "thread"
    return next(name for n in count(1) if (name := f"{stem}-{n}" if n > 1 else stem) not in taken)


def _skipping(reason: str, names: list[str], redactor: Redactor) -> Diagnostic:
    shown = [*map(redactor.text, names[:_NAMES_SHOWN]), *names[_NAMES_SHOWN:]]
    text = f"Skipped {plural(len(names), 'thread')} ({_some(shown)}): {reason}."
    return note("threads_skipped", text)


def _some(names: list[str]) -> str:
    more = f" and {len(names) - _NAMES_SHOWN:,} more" if names[_NAMES_SHOWN:] else ""
    return ", ".join(map(brief, names[:_NAMES_SHOWN])) + more
