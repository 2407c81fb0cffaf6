"""Lining two runs up, so that only a real change to the golden set shows as one."""

from collections import defaultdict
from collections.abc import Iterable
from itertools import product

from ageval.analysis.run import Run
from ageval.core.cases import Case, derive_case_id
from ageval.core.diagnostics import doubt, note
from ageval.core.nested import leaves
from ageval.core.values import canonical_json, nfc, plural, to_plain
from ageval.datasets.golden.loading import CaseSelection

_ALIKE = 0.6  # the share that two inputs have in common, if one is an edit of the other
_MOST_PAIRS = 250_000  # of removed and added cases that are compared


def align_runs(old: Run, new: Run, selection: CaseSelection | None = None) -> tuple[Run, Run]:
    return _same_selection(_with_successors(_same_names(old, new), new), new, selection)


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


def _with_successors(old: Run, new: Run) -> Run:
    """Rename each old case that was named after its input, and fails now that this was edited.

    Such a case would otherwise be one that was removed and one that was added, and neither blocks.
    Its successor is the added case that asks for the same, or else whose input is much the same.
    """
    added = [case for case in new.cases.values() if case.id not in old.cases]
    removed = [case for case in old.cases.values() if case.id not in new.cases]
    removed = [case for case in removed if case.id.startswith(derive_case_id(case.naming_inputs))]
    if not (added and removed):
        return old
    failing = {case.id for case in added if case.id in new.summary.not_passing}
    if len(added) * len(removed) > _MOST_PAIRS:
        added = [case for case in added if case.id in failing][: _MOST_PAIRS // len(removed) + 1]
    traits = {case.id: (_expectations(case), _letter_pairs(case)) for case in (*added, *removed)}
    candidates = []
    for before, after in product(removed, added if failing else ()):
        (asked, pairs), (asks, pairs_now) = traits[before.id], traits[after.id]
        likeness = len(pairs & pairs_now) / (len(pairs | pairs_now) or 1)
        # Under a selection, an old case may be missing only because it was not selected.
        if likeness >= _ALIKE or (asked == asks and not new.manifest.selection):
            candidates.append((likeness + (asked == asks), before.id, after.id))
    names: dict[str, str] = {}
    taken = set()
    for _, before_id, after_id in sorted(candidates, reverse=True):
        if before_id not in names and after_id not in taken:
            names[before_id] = after_id
            taken.add(after_id)
    return old.renamed({before: after for before, after in names.items() if after in failing})


def _expectations(case: Case) -> str:
    of_turns = [[turn.expect, turn.checks] for turn in case.turns]
    return canonical_json(to_plain([case.expect, case.checks, of_turns]))


def _letter_pairs(case: Case) -> set[str]:
    """Return the pairs of letters in a case's input, which also serve where words have no gaps."""
    text = " ".join(str(leaf) for leaf in leaves(to_plain(case.naming_inputs))).lower()
    return {text[at : at + 2] for at in range(len(text) - 1)}


def _same_selection(old: Run, new: Run, selection: CaseSelection | None) -> tuple[Run, Run]:
    """A case that was not selected on one side has been neither added nor removed."""
    runs = (old, new)
    wanted: Iterable[set[str]] = [set(run.cases) for run in runs if run.manifest.selection]
    if not wanted and selection:
        wanted = [{case.id for case in selection.apply(list(new.cases.values()))}]
    removed = _removed(old, new, selection or CaseSelection(new.manifest.tags))
    for ids in (each | removed for each in wanted):
        old, new = (run if run.cases.keys() <= ids else run.only(ids) for run in (old, new))
    left_out = runs[1].total - new.total
    if left_out and old.manifest.selection and not selection:
        text = f"The old run is of a selection, which leaves {plural(left_out, 'case')} uncompared."
        if runs[1].summary.not_passing.keys() - new.cases.keys():
            text += " Some of those fail: give both sides the same --case, --tag and --limit."
            new.manifest.report(doubt("failures_uncompared", text, "unchecked"))
        else:
            new.manifest.report(note("old_selection", text))
    return old, new


def _removed(old: Run, new: Run, selection: CaseSelection) -> set[str]:
    """The old cases that the tags would have selected, unless a limit may be what left them out."""
    if new.total == selection.limit:
        return set()
    tags = set(map(nfc, selection.tags))
    return {case.id for case in old.cases.values() if tags & set(case.tags)} - new.cases.keys()
