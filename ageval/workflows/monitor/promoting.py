"""From stored probes to cases of the golden set."""

from collections.abc import Sequence
from dataclasses import replace

from ageval.core.cases import Case
from ageval.core.errors import AgevalError, suggest
from ageval.core.records import CaseResult
from ageval.storage.runs import read_run
from ageval.workflows.monitor.probes import stored_probes
from ageval.workflows.monitor.questions import ids_within
from ageval.workflows.monitor.stored import Entry, Shelf


def chosen_probes(shelf: Shelf, ids: Sequence[str], flagged: bool) -> dict[str, Entry]:
    """Each probe's id, with the last run that sent it."""
    if not shelf.entries:
        raise AgevalError("There are no probes yet. Run `ageval probe` first.")
    known = {fields["id"]: entry for entry, probes in stored_probes(shelf) for fields in probes}
    for name in ids:
        if name not in known:
            raise AgevalError(f"There is no probe {name!r}. {suggest(name, known)}")
    last = shelf.entries[-1]
    bad = [name for name in known if flagged and last.status(name) in ("fail", "error")]
    return {name: known[name] for name in (*ids, *bad)}


def cases_of(chosen: dict[str, Entry], tags: Sequence[str], ticket: str | None) -> list[Case]:
    runs = {folder: read_run(folder) for folder in {entry.folder for entry in chosen.values()}}
    cases = []
    for name, entry in chosen.items():
        result = runs[entry.folder].result(name)
        probe = result.case
        meta = {**probe.meta, "probe_run": entry.folder.name, "target": entry.manifest.target}
        cases.append(
            replace(
                probe, checks=_guards(result), tags=(*probe.tags, *tags), ticket=ticket, meta=meta
            )
        )
    return cases


def _guards(result: CaseResult) -> tuple[dict[str, object], ...]:
    """The checks that it failed. One that failed none, or raised, keeps them all."""
    checks, attempt = result.case.checks, result.typical
    if attempt.status != "fail":
        return checks
    scored = zip(checks, attempt.scores, strict=True)
    return tuple(check for check, score in scored if score.passed is False)


def already_in(golden: Sequence[Case]) -> dict[str, str]:
    """From the id of any probe that a golden case repeats to that case's id."""
    by_question = {name: case.id for case in golden for name in ids_within(case.inputs)}
    return by_question | {case.id: case.id for case in golden}
