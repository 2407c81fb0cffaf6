"""What the stored runs say over time, as the JSON of `ageval history`."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from typing import Any

from ageval.core.errors import AgevalError, suggest
from ageval.core.values import nfc
from ageval.storage.runs import read_case_records
from ageval.workflows.monitor.stored import Entry, Shelf

Fingerprints = dict[str, str]
Known = tuple[Entry, Fingerprints]  # a run, and its cases


def history(shelf: Shelf) -> dict[str, Any]:
    runs = list(_with_fingerprints(shelf))
    return {
        "format": 1,
        "runs": list(_rows(runs)),
        "flips": _flips(runs),
        "warnings": shelf.warnings,
    }


def _with_fingerprints(shelf: Shelf) -> Iterator[Known]:
    """Most runs share their golden set, so each version of it is read once."""
    known: dict[str, Fingerprints] = {}
    for entry in shelf.entries:
        try:
            if (golden := entry.totals.golden) not in known:
                records = read_case_records(entry.folder)
                known[golden] = {case["id"]: fingerprint for case, fingerprint in records}
        except AgevalError as error:
            shelf.skip(entry.folder, error)
        else:
            yield entry, known[golden]


def _rows(runs: Iterable[Known]) -> Iterator[dict[str, Any]]:
    latest: dict[str, Known] = {}
    above = None
    for entry, cases in runs:
        totals, target = entry.totals, entry.manifest.target
        before = latest.get(target, above)
        yield {
            **entry.heading,
            "verdict": totals.verdict,
            "total": totals.total,
            "passed": totals.passed,
            "accuracy": totals.accuracy,
            "judge_score": totals.judge_score,
            "dollars": None,  # which a run of the first release lacks
            **totals.cost,
            "unscored": list(totals.not_passing.values()).count("unscored"),
            "selection": entry.manifest.selection,
            "incomplete": totals.incomplete,
            "changed": _changes(before[0], entry) if before and entry.is_whole else [],
            "began_to_fail": _fell(before, (entry, cases)) if before else [],
            "began_to_pass": _fell((entry, cases), before) if before else [],
        }
        if entry.is_whole:
            latest[target] = above = (entry, cases)


def _fell(one: Known, other: Known) -> list[str]:
    """The unedited cases that pass in one run, and fail in the other."""
    (old, old_cases), (new, new_cases) = one, other
    return sorted(
        case_id
        for case_id, status in new.totals.not_passing.items()
        if status != "unscored"
        and old_cases.get(case_id) == new_cases.get(case_id)
        and old.status(case_id) == "pass"
    )


def _changes(old: Entry, new: Entry) -> list[str]:
    """What makes the scores of two runs incomparable."""
    differs = {
        "golden set": old.totals.golden != new.totals.golden,
        "judge": old.manifest.judge != new.manifest.judge,
    }
    return [name for name in differs if differs[name]]


def _flips(runs: Iterable[Known]) -> list[dict[str, Any]]:
    by_target = defaultdict(list)
    for entry, cases in runs:
        by_target[entry.manifest.target].append((entry, cases))
    rows: list[dict[str, Any]] = [
        {"id": case_id, "target": target, "flips": count}
        for target, own in by_target.items()
        for case_id, count in Counter(_flipped(own)).items()
        if count > 1  # one flip is a break or a fix
    ]
    return sorted(rows, key=lambda row: (-row["flips"], row["id"], row["target"]))


def _flipped(runs: list[Known]) -> Iterator[str]:
    """A case's id for each time that it went from passing to not passing, or back."""
    last: dict[str, tuple[tuple[str, str | None], bool]] = {}
    before = None
    for entry, cases in runs:
        ids: Iterable[str] = cases
        if before and not _changes(before, entry):  # what passed in both runs has no news
            ids = cases.keys() & {*before.totals.not_passing, *entry.totals.not_passing}
        for case_id in ids:
            if (status := entry.status(case_id)) != "unscored":
                version, passed = (cases[case_id], entry.manifest.judge), status == "pass"
                if last.get(case_id) == (version, not passed):
                    yield case_id
                last[case_id] = (version, passed)
        before = entry


def case_history(shelf: Shelf, name: str) -> dict[str, Any]:
    case_id, runs = nfc(name), list(_with_fingerprints(shelf))
    rows: list[dict[str, Any]] = []
    failing: dict[str, dict[str, Any]] = {}  # by target
    versions: dict[str, dict[str, str | None]] = {}
    passed = set()
    for entry, cases in runs:
        if case_id not in cases:
            continue
        target, status = entry.manifest.target, entry.status(case_id)
        version = {"case": cases[case_id], "judge": entry.manifest.judge}
        changed = [key for key, was in versions.get(target, version).items() if version[key] != was]
        versions[target] = version
        rows.append({**entry.heading, "status": status, "changed": changed})
        if status == "pass":
            passed.add(target)
            failing.pop(target, None)
        elif status != "unscored":
            failing.setdefault(target, {**rows[-1], "passed_before": target in passed})
    if not rows:
        fix = suggest(name, runs[-1][1]) if runs else "Run `ageval run` first."
        raise AgevalError(f"No stored run has the case {name!r}. {fix}")
    return {
        "format": 1,
        "case": case_id,
        "runs": rows,
        "failing_since": list(failing.values()),
        "warnings": shelf.warnings,
    }
