"""Lining two runs up, so that only a real change to the golden set shows as one."""

from collections import defaultdict
from collections.abc import Iterable

from ageval.analysis.run import Run
from ageval.diagnostics import note
from ageval.golden.selection import Selection
from ageval.values import nfc, plural


def aligned(old: Run, new: Run, selection: Selection | None = None) -> tuple[Run, Run]:
    return _same_selection(_same_names(old, new), new, selection)


def _same_names(old: Run, new: Run) -> Run:
    """A case stays itself under another id: one that it was given, or that has a secret masked."""
    removed = defaultdict(list)
    for case_id in old.cases:
        if case_id not in new.cases:
            removed[old.fingerprints[case_id]].append(case_id)
    names = {}
    for case_id in new.cases if removed else ():
        twins = removed.get(new.fingerprints[case_id])
        if twins and case_id not in old.cases:
            names[twins.pop(0)] = case_id
    if names:
        old = old.renamed(names)
        text = f"Compared although the id changed: {plural(len(names), 'case')}."
        old.manifest.report(note("id_changed", text))
    return old


def _same_selection(old: Run, new: Run, selection: Selection | None) -> tuple[Run, Run]:
    """A case that was not selected on one side has been neither added nor removed."""
    runs = (old, new)
    wanted: Iterable[set[str]] = [set(run.cases) for run in runs if run.manifest.selection]
    if not wanted and selection:
        wanted = [{case.id for case in selection.apply(list(new.cases.values()))}]
    removed = _removed(old, new, selection or Selection(new.manifest.tags))
    for ids in (each | removed for each in wanted):
        old, new = (run if run.cases.keys() <= ids else run.only(ids) for run in (old, new))
    left_out = runs[1].total - new.total
    if left_out and old.manifest.selection and not selection:
        text = f"The old run is of a selection, which leaves {plural(left_out, 'case')} uncompared."
        new.manifest.report(note("old_selection", text))
    return old, new


def _removed(old: Run, new: Run, selection: Selection) -> set[str]:
    """The old cases that the tags would have selected, unless a limit may be what left them out."""
    if new.total == selection.limit:
        return set()
    tags = set(map(nfc, selection.tags))
    return {case.id for case in old.cases.values() if tags & set(case.tags)} - new.cases.keys()
