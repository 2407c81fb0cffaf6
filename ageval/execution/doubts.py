"""Whether the two sides of a diff were really two whole versions, by the files that they used.

A side at a commit runs in a copy of that commit, but with today's untracked files, packages,
fixture and checks. If one of those makes a case fail there, a break reads as "still failing". This
module reports each such risk: as a doubt where it could hide a break, and otherwise as a note.
"""

import json
import os
import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import suppress
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ageval.analysis.comparability import failed_slots
from ageval.analysis.run import Run
from ageval.analysis.value_diff import differing_fields
from ageval.core.cases import Case
from ageval.core.diagnostics import Diagnostic, doubt, note
from ageval.core.errors import AgevalError
from ageval.core.file_stamps import CHANGED, WRITTEN, file_digest
from ageval.core.nested import parse_if_json
from ageval.core.records import Attempt
from ageval.core.text import join_shortened
from ageval.core.tools import is_effect, is_look_up
from ageval.core.values import MISSING, brief, canonical_json
from ageval.core.volatile import mask_clock, mask_uuids
from ageval.targets.checkout.checkout import Checkout
from ageval.targets.spec import TargetSpec, declared_dependencies
from ageval.targets.variables import committed_variables

if TYPE_CHECKING:  # a diff of stored runs imports this module, and needs no side
    from ageval.execution.side import Side

# The errors of Python and its libraries for a missing file, module or variable.
_SOMETHING_MISSING = re.compile(
    r"FileNotFoundError|ModuleNotFoundError|ImportError|No such file|unable to open database"
    r"|KeyError: '[A-Z][A-Z0-9_]{2,}'|[Ee]nvironment variable"
)
_MOST_NAMES = 3  # in a message
_USE_BASELINE = "Compare with a baseline that was accepted at that commit."

Failures = list[tuple[Attempt, Attempt]]  # the old and the new attempt of cases that fail on both


def raise_doubts(
    old: "Side | None",
    new: "Side | None",
    old_run: Run,
    new_run: Run,
    written_by_old: Mapping[str, str],
) -> None:
    """Report to each live side whatever may have kept it from being its own version.

    `written_by_old` is what `written_files` gave for the old side before the new one began.
    """
    if new:
        report_missing_files(new)
    if old and (checkout := _checkout(old)):
        failures = _failures_on_both(old_run, new_run)
        _doubt_missing_files(old, checkout, new, failures)
        if failures:
            _doubt_todays_code(old, checkout, failures)
    for side, run in ((old, old_run), (new, new_run)):
        if side and side.spec and side.spec.checkout and (case := _first_failed_case(run)):
            _doubt_newer_files(side, side.spec.checkout, case)
            _doubt_packages(side, side.spec, side.spec.checkout, case)
    if old and new:
        _doubt_shared_files(old, new, written_by_old)
        _doubt_one_service(old, new)
        _advise_fixture(old, new)


def _checkout(side: "Side | None") -> Checkout | None:
    """Return the copy in which a side runs, or None unless it is a live side at a commit."""
    return side.spec.checkout if side and side.spec else None


def _side_name(checkout: Checkout) -> str:
    return f"The side at commit {checkout.commit[:12]}"


def _list(names: Iterable[str]) -> str:
    return join_shortened(list(names), _MOST_NAMES)


def _failures_on_both(old: Run, new: Run) -> Failures:
    cases = sorted(set(old.summary.not_passing).intersection(new.summary.not_passing))
    return [(old.result(case).typical, new.result(case).typical) for case in cases]


def _first_failed_case(run: Run) -> str | None:
    """Return a case that the run failed, and that counts in the verdict."""
    summary = run.summary
    failed = {case for case, status in summary.not_passing.items() if status != "unscored"}
    return min(failed.difference(summary.quarantined), default=None)


# What a commit's copy lacks


def report_missing_files(side: "Side") -> None:
    """Note what a side at a commit had to run without."""
    side.report(*(note("ran_without", text) for text in _describe_missing_files(side)))


def _describe_missing_files(side: "Side", other: "Side | None" = None) -> list[str]:
    """Say what a side at a commit went without, of all that it or the other side looked for."""
    if not (side.spec and side.spec.checkout):
        return []
    checkout = side.spec.checkout
    untracked = _untracked_files_sought(side, checkout)
    if other and other.spec and not other.spec.checkout:
        for name, stamp in other.files.items():
            if stamp == WRITTEN or name.endswith(".py"):
                continue
            path = (side.spec.working_root / name).resolve()
            if checkout.lacks(path):
                untracked.add(os.path.relpath(path, checkout.original))
    texts = []
    if untracked:
        texts.append(
            f"{_side_name(checkout)} ran without {_list(sorted(untracked))}, which git does not "
            "track. Have git ignore what both versions share, or compare with a baseline."
        )
    if checkout.missing:
        texts.append(
            f"{_side_name(checkout)} ran without the submodule {_list(checkout.missing)}, whose "
            "commit this clone lacks. Fetch it in that submodule, or compare with a baseline."
        )
    return texts


def _untracked_files_sought(side: "Side", checkout: Checkout) -> set[str]:
    """Return the untracked paths that a side at a commit looked for, and did not find."""
    names = side.missing_files
    return {name for name in names if not checkout.is_ignored(checkout.original / name)}


def _doubt_missing_files(
    old: "Side", checkout: Checkout, new: "Side | None", failures: Failures
) -> None:
    """Report what the old side lacked, as a doubt if that may be why it failed a case."""
    differing = failures
    if not _checkout(new):  # or the new side lacks the same, and may fail alike for that reason
        differing = [(before, now) for before, now in failures if before.reasons != now.reasons]
    if texts := _describe_missing_files(old, new):
        # Two failures may read alike and have two causes, if the old side itself missed something.
        missed_something = _untracked_files_sought(old, checkout) or checkout.missing
        if differing or (failures and missed_something):
            old.report(*(doubt("untracked_file", text) for text in texts))
        else:
            old.report(*(note("ran_without", text) for text in texts))
        return
    for before, now in differing:
        error = _error_about_something_missing(before)
        if error and not _error_about_something_missing(now):
            text = (
                f"At commit {old.run.manifest.commit}, {brief(before.case)} failed on a "
                "missing file, module or variable, so a break there would not show "
                f"({brief(error, 160)}). Install, commit or set what it lacks, or compare with "
                "a baseline."
            )
            old.report(doubt("missing_at_commit", text))
            return


def _error_about_something_missing(attempt: Attempt) -> str | None:
    errors = [attempt.error.message] if attempt.error else []
    errors += [call.error for call in attempt.calls if call.error]
    for error in errors:
        if _SOMETHING_MISSING.search(error):
            return error
    return None


# What a commit's copy has from today


def displaced_code_warnings(side: "Side") -> list[str]:
    """Say why a case that fails at a commit may fail by today's code, if it may."""
    checkout = _checkout(side)
    names = [name for name, took_other_code in side.displaced.items() if took_other_code]
    if not (names and checkout):
        return []
    return [
        f"{_side_name(checkout)} ran with today's {_list(names)}, for its fixture or user. Other "
        "code there has changed too, and if the target runs that, a break reads as still failing. "
        "Give the fixture or user a file of its own, or commit that file's change alone."
    ]


def _doubt_todays_code(old: "Side", checkout: Checkout, failures: Failures) -> None:
    """Report it if today's fixture, user or checks may be why the old side failed a case."""
    if warnings := displaced_code_warnings(old):
        old.report(*(doubt("displaced_code", text) for text in warnings))
        return
    for before, now in failures:
        if diagnostic := _misfit(old, checkout, before, now):
            old.report(diagnostic)
            return


def _misfit(old: "Side", checkout: Checkout, before: Attempt, now: Attempt) -> Diagnostic | None:
    """Return a doubt if today's code may suit only the new version, which fails in another way."""
    assert old.spec
    failed = f"At commit {checkout.commit[:12]}, {brief(before.case)} failed"
    advice = "Now it fails otherwise, which may be a break. Fix it, or commit that change alone."
    if old.displaced and before.reasons != now.reasons:
        return doubt("todays_world", f"{failed} with today's {_list(old.displaced)}. {advice}")
    is_worse = (now.error and not before.error) or failed_slots(now) - failed_slots(before)
    if is_worse and _fails_a_changed_check(before, old.run.cases[before.case], old.spec.root):
        return doubt("todays_check", f"{failed} a check whose code has changed since. {advice}")
    return None


def _fails_a_changed_check(attempt: Attempt, case: Case, root: Path) -> bool:
    """Return whether an attempt failed a check whose code is different in the version at `root`."""
    # A diff of stored runs needs no checks, and starts sooner without them.
    from ageval.checks.registry import check_digest, written_checks

    digests = {score.definition for score in attempt.scores if score.passed is False} - {None}
    if not digests:
        return False
    for check in written_checks(case):
        with suppress(AgevalError):  # the commit has no such schema
            digests.discard(check_digest(root, check))
    return bool(digests)


def _doubt_newer_files(side: "Side", checkout: Checkout, case: str) -> None:
    """Report an index that the new version built, which would fail the old side just the same."""
    if newer := sorted(side.missing_files - _untracked_files_sought(side, checkout)):
        text = (
            f"{_side_name(checkout)} failed {brief(case)}, and read {_list(newer)}, which git "
            "ignores and which is newer than that commit. If later code built it, a break would "
            f"not show. {_USE_BASELINE}"
        )
        side.report(doubt("newer_ignored_file", text))


def _doubt_packages(side: "Side", spec: TargetSpec, checkout: Checkout, case: str) -> None:
    """Report upgraded packages. One that breaks a case would break it on the old side too."""
    # This is slow to import.
    from ageval.targets.checkout.requirements import unmet_pins, unmet_requirements

    declared_then = side.run.manifest.dependencies or ()
    declared_today = declared_dependencies(spec.working_root)
    unmet = [
        *unmet_requirements(declared_then, declared_today),
        *unmet_pins(spec.root, spec.working_root),
    ]
    if unmet:
        text = (
            f"{_side_name(checkout)} failed {brief(case)}, and ran on other packages than it "
            f"declares ({_list(unmet)}). If those broke it, the break would not show. "
            + _USE_BASELINE
        )
        side.report(doubt("other_packages", text))


# What the two sides share


def written_files(side: "Side") -> dict[str, str]:
    """Return a digest of each file that a side has written to, as it is now."""
    if not side.spec:
        return {}
    names = [name for name, stamp in side.files.items() if stamp in (CHANGED, WRITTEN)]
    return {name: file_digest(side.spec.root / name) for name in names}


def _doubt_shared_files(old: "Side", new: "Side", written_by_old: Mapping[str, str]) -> None:
    """Report a cache on disk, which would hand the old side's answers to the new."""
    if not (old.spec and new.spec):
        return
    for name, stamp in old.files.items():
        old_wrote = stamp in (CHANGED, WRITTEN)
        new_read = new.files.get(name, WRITTEN) != WRITTEN
        file = new.spec.root / name
        if not (old_wrote and new_read and file.resolve() == (old.spec.root / name).resolve()):
            continue
        # A file that the new side only saved again had all that it asked for, and so is a cache.
        new_added = new.files[name] == CHANGED and file_digest(file) != written_by_old.get(name)
        text = f"The new side read {name}, which the old side had written to."
        if new_added and _ran_an_effect(old):
            remedy = "If tools keep their data there, give each attempt its own with a fixture."
            new.report(note("shared_database", f"{text} {remedy}"))
        else:
            remedy = "Switch that cache off, or give each side a file of its own."
            new.report(doubt("shared_file", f"{text} {remedy}"))


def _ran_an_effect(side: "Side") -> bool:
    for result in side.run.results():
        for call in chain.from_iterable(trial.calls for trial in result.trials):
            if is_effect(call, side.world.read_only_tools) and not call.stub:
                return True
    return False


def _advise_fixture(old: "Side", new: "Side") -> None:
    """Report look-ups whose results the old side's effects may have changed for the new side."""
    if new.world.fixture or not new.spent.tool_calls or not _ran_an_effect(old):
        return
    results: dict[str, list[tuple[Any, Any]]] = defaultdict(list)
    for case_id in old.run.cases.keys() & new.run.cases.keys():
        trials = zip(old.run.result(case_id).trials, new.run.result(case_id).trials, strict=False)
        for before, now in trials:
            for name, pair in _same_look_ups(before, now, new.world.read_only_tools):
                results[name].append(pair)
    if names := [name for name, pairs in results.items() if _may_show_effects(pairs)]:
        text = (
            f"The same call to {_list(sorted(names))} gave each side another result, after the old "
            "side had run effects. If the sides share a database, give each attempt its own with a "
            "fixture."
        )
        new.report(note("shared_world", text))


def _may_show_effects(pairs: list[tuple[Any, Any]]) -> bool:
    """Return whether a tool's results differ, other than as an edit of its fields makes them."""
    differing = [pair for pair in pairs if pair[0] != pair[1]]
    if len(differing) < len(pairs):
        return bool(differing)
    fields = (field for pair in differing for field in differing_fields(*pair))
    return any(old is not MISSING and new is not MISSING for _, old, new in fields)


def _same_look_ups(
    old: Attempt, new: Attempt, read_only: Collection[str]
) -> Iterator[tuple[str, tuple[Any, Any]]]:
    """Yield the name of each look-up that both attempts made alike, with its two results."""
    old_results = _look_up_results(old, read_only)
    for (name, arguments), results in _look_up_results(new, read_only).items():
        for pair in zip(old_results.get((name, arguments), ()), results, strict=False):
            yield name, pair


def _look_up_results(
    attempt: Attempt, read_only: Collection[str]
) -> dict[tuple[str, str], list[Any]]:
    """Return the results of each look-up that really ran, in order, without clocks and ids."""
    results = defaultdict(list)
    for call in attempt.calls:
        if call.kind != "model" and not call.stub and is_look_up(call, read_only):
            outcome = mask_clock([parse_if_json(call.result), call.error], attempt.started)
            result = json.loads(mask_uuids(canonical_json(outcome)))
            results[call.name, canonical_json(call.args)].append(result)
    return results


def _doubt_one_service(old: "Side", new: "Side") -> None:
    """Report two sides that are one service. Only a `setup` hook can start a commit's code."""
    if not (old.spec and new.spec and (old.spec.checkout or new.spec.checkout)):
        return
    settings = old.spec.settings
    if not settings.url or settings.setup or settings != new.spec.settings:
        return
    if committed_variables(old.spec) == committed_variables(new.spec):
        text = (
            "Both sides sent the same requests to the same service, which no git ref changes. "
            "Give each version a target with its own url, or compare with a baseline."
        )
        old.report(doubt("one_service", text))
