"""Lining two runs up, so that only a real change to the golden set shows as one."""

from collections import defaultdict
from itertools import product

from ageval.analysis.run import Run
from ageval.core.cases import Case, derive_case_id
from ageval.core.diagnostics import doubt, note
from ageval.core.nested import leaves
from ageval.core.values import canonical_json, nfc, plural, to_plain
from ageval.datasets.golden.loading import CaseSelection

_LEAST_SIMILARITY = 0.6  # the share that two inputs have in common, if one is an edit of the other
_MOST_PAIRS = 250_000  # of removed and added cases that are compared


def align_runs(old: Run, new: Run, selection: CaseSelection | None = None) -> tuple[Run, Run]:
    """Return the runs with the same ids for the same cases, and only the cases both selected."""
    old = _rename_identical_cases(old, new)
    old = _rename_edited_cases(old, new)
    return _keep_selected_cases(old, new, selection)


def _rename_identical_cases(old: Run, new: Run) -> Run:
    """Give an old case its new id: one that the user gave it, or that has a secret masked."""
    removed_by_fingerprint = defaultdict(list)
    for case_id in old.cases:
        if case_id not in new.cases:
            removed_by_fingerprint[old.fingerprints[case_id]].append(case_id)
    if not removed_by_fingerprint:
        return old
    new_ids = {}
    for case_id in new.cases:
        identical = removed_by_fingerprint.get(new.fingerprints[case_id])
        if identical and case_id not in old.cases:
            new_ids[identical.pop(0)] = case_id
    if new_ids:
        old = old.renamed(new_ids)
        text = f"Compared although the id changed: {plural(len(new_ids), 'case')}."
        old.manifest.report(note("id_changed", text))
    return old


def _rename_edited_cases(old: Run, new: Run) -> Run:
    """Rename each old case that was named after its input, and fails now that this was edited.

    Such a case would otherwise be one that was removed and one that was added, and neither blocks.
    """
    added = [case for case in new.cases.values() if case.id not in old.cases]
    removed = [case for case in old.cases.values() if case.id not in new.cases]
    removed = [case for case in removed if case.id.startswith(derive_case_id(case.naming_inputs))]
    if not (added and removed):
        return old
    failing = {case.id for case in added if case.id in new.summary.not_passing}
    if len(added) * len(removed) > _MOST_PAIRS:
        most_added = _MOST_PAIRS // len(removed) + 1
        added = [case for case in added if case.id in failing][:most_added]
    # Under a selection, an old case may be missing only because it was not selected.
    successors = _match(removed, added, not new.manifest.selection) if failing else {}
    return old.renamed({before: now for before, now in successors.items() if now in failing})


def _match(removed: list[Case], added: list[Case], trusts_expectations: bool) -> dict[str, str]:
    """Return the id of each removed case's successor, with the best matches made first.

    A successor is an added case whose input is much the same. With `trusts_expectations`, it is
    enough that it expects the same.
    """
    expectations = {case.id: _expectations(case) for case in (*added, *removed)}
    letter_pairs = {case.id: _letter_pairs(case) for case in (*added, *removed)}
    candidates = []
    for before, now in product(removed, added):
        shared = letter_pairs[before.id] & letter_pairs[now.id]
        combined = letter_pairs[before.id] | letter_pairs[now.id]
        similarity = len(shared) / len(combined) if combined else 0
        expects_same = expectations[before.id] == expectations[now.id]
        if similarity >= _LEAST_SIMILARITY or (expects_same and trusts_expectations):
            rank = similarity + 1 if expects_same else similarity
            candidates.append((rank, before.id, now.id))
    successors: dict[str, str] = {}
    taken = set()
    for _, old_id, new_id in sorted(candidates, reverse=True):
        if old_id not in successors and new_id not in taken:
            successors[old_id] = new_id
            taken.add(new_id)
    return successors


def _expectations(case: Case) -> str:
    of_turns = [[turn.expect, turn.checks] for turn in case.turns]
    return canonical_json(to_plain([case.expect, case.checks, of_turns]))


def _letter_pairs(case: Case) -> set[str]:
    """Return the pairs of letters in a case's input, which also serve where words have no gaps."""
    text = " ".join(str(leaf) for leaf in leaves(to_plain(case.naming_inputs))).lower()
    return {text[start : start + 2] for start in range(len(text) - 1)}


def _keep_selected_cases(old: Run, new: Run, selection: CaseSelection | None) -> tuple[Run, Run]:
    """Leave out the cases that a side did not select, which were neither added nor removed."""
    whole_new = new
    selected = [set(run.cases) for run in (old, new) if run.manifest.selection]
    if not selected and selection:
        selected = [{case.id for case in selection.apply(list(new.cases.values()))}]
    removed = _really_removed(old, new, selection or CaseSelection(new.manifest.tags))
    for case_ids in selected:
        old = _only(old, case_ids | removed)
        new = _only(new, case_ids | removed)

    left_out = whole_new.total - new.total
    if left_out and old.manifest.selection and not selection:
        text = f"The old run is of a selection, which leaves {plural(left_out, 'case')} uncompared."
        if whole_new.summary.not_passing.keys() - new.cases.keys():
            text += " Some of those fail: give both sides the same --case, --tag and --limit."
            new.manifest.report(doubt("failures_uncompared", text, "unchecked"))
        else:
            new.manifest.report(note("old_selection", text))
    return old, new


def _only(run: Run, case_ids: set[str]) -> Run:
    return run if run.cases.keys() <= case_ids else run.only(case_ids)


def _really_removed(old: Run, new: Run, selection: CaseSelection) -> set[str]:
    """Return the old cases that the tags would have selected, unless a limit left them out."""
    if new.total == selection.limit:
        return set()
    tags = set(map(nfc, selection.tags))
    tagged = {case.id for case in old.cases.values() if tags.intersection(case.tags)}
    return tagged - new.cases.keys()
