"""Whether the two sides of a diff were really two whole versions, by the files that they used."""

import os
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

from ageval.analysis.comparability import failed_slots
from ageval.analysis.run import Run
from ageval.core.cases import Case
from ageval.core.diagnostics import Diagnostic, doubt, note
from ageval.core.errors import AgevalError
from ageval.core.file_stamps import CHANGED, WRITTEN, file_digest
from ageval.core.records import Attempt
from ageval.core.tools import is_effect
from ageval.core.values import brief
from ageval.targets.spec import declared_dependencies
from ageval.targets.variables import committed_variables

if TYPE_CHECKING:
    from ageval.execution.side import Side

_WANTING = re.compile(
    r"FileNotFoundError|ModuleNotFoundError|ImportError|No such file|unable to open database"
    r"|KeyError: '[A-Z][A-Z0-9_]{2,}'|[Ee]nvironment variable"
)
_USE_BASELINE = "Compare with a baseline that was accepted at that commit."
_REMEDY = "Have git ignore what both versions share, or compare with a baseline."


def lacks_of(side: "Side", other: "Side | None" = None) -> list[str]:
    """What a side at a commit went without, of all that it or the other side looked for."""
    if not (side.spec and (checkout := side.spec.checkout)):
        return []
    read = other.files.items() if other and other.spec and not other.spec.checkout else ()
    data = (name for name, stamp in read if stamp != WRITTEN and not name.endswith(".py"))
    paths = ((side.spec.working_root / name).resolve() for name in data)
    unseen = {os.path.relpath(path, checkout.original) for path in paths if checkout.lacks(path)}
    at, lacks = f"The side at commit {checkout.commit[:12]} ran without", []
    if names := sorted(_looked_for(side) | unseen):
        lacks.append(f"{at} {_some(names)}, which git does not track. {_REMEDY}")
    if checkout.missing:
        lacks.append(
            f"{at} the submodule {_some(list(checkout.missing))}, whose commit this clone lacks. "
            "Fetch it in that submodule, or compare with a baseline."
        )
    return lacks


def _looked_for(side: "Side") -> set[str]:
    """Return the untracked paths that a side at a commit looked for, and did not find."""
    assert side.spec and side.spec.checkout
    checkout = side.spec.checkout
    return {
        name for name in side.missing_files if not checkout.is_ignored(checkout.original / name)
    }


def report_missing_files(side: "Side") -> None:
    side.report(*(note("ran_without", text) for text in lacks_of(side)))


def displaced_code_warnings(side: "Side") -> list[str]:
    """Why a case that fails at a commit may fail by today's code."""
    names = [name for name, lost_code in side.displaced.items() if lost_code]
    if not (names and side.spec and side.spec.checkout):
        return []
    return [
        f"The side at commit {side.spec.checkout.commit[:12]} ran with today's "
        f"{_some(names)}, for its fixture or user. Other code there has changed "
        "too, and if the target runs that, a break reads as still failing. Give the fixture or "
        "user a file of its own, or commit that file's change alone."
    ]


def left_by(side: "Side | None") -> dict[str, str]:
    """A digest of each file that a side wrote to, as it is now."""
    if not (side and side.spec):
        return {}
    written = (name for name, stamp in side.files.items() if stamp in (CHANGED, WRITTEN))
    return {name: file_digest(side.spec.root / name) for name in written}


def raise_doubts(
    old: "Side | None", new: "Side | None", before: Run, after: Run, left: Mapping[str, str]
) -> None:
    """What an old side lacks is a doubt where that could hide a break, and else a note.

    `left` is what the old side had left when the new one began.
    """
    if new:
        report_missing_files(new)
    if old and old.spec and old.spec.checkout:
        _doubt_failures(old, new, failing := list(_failing_in_both(before, after)))
        if failing:
            displaced = [doubt("displaced_code", text) for text in displaced_code_warnings(old)]
            old.report(*(displaced or _misfits(old, failing)))
    for side, run in ((old, before), (new, after)):
        if side and side.spec and side.spec.checkout and (case := _first_failed(run)):
            _doubt_newer_files(side, case)
            _doubt_packages(side, case)
    if old and new:
        _doubt_shared_files(old, new, left)
        _doubt_one_service(old, new)


def _doubt_failures(
    old: "Side", new: "Side | None", failing: list[tuple[Attempt, Attempt]]
) -> None:
    lacks = lacks_of(old, new)
    both_lack = bool(new and new.spec and new.spec.checkout)
    differing = [(a, b) for a, b in failing if both_lack or a.reasons != b.reasons]
    # Two failures may read alike and have two causes, if the old side itself missed something.
    assert old.spec and old.spec.checkout
    may_hide_break = differing or (failing and (_looked_for(old) or old.spec.checkout.missing))
    for text in lacks:
        old.report(doubt("untracked_file", text) if may_hide_break else note("ran_without", text))
    for before, after in () if lacks else differing:
        if (want := _want_of(before)) and not _want_of(after):
            old.report(
                doubt(
                    "missing_at_commit",
                    f"At commit {old.run.manifest.commit}, {brief(before.case)} failed on a "
                    "missing file, module or variable, so a break there would not show "
                    f"({brief(want, 160)}). Install, commit or set what it lacks, or compare with "
                    "a baseline.",
                )
            )
            return


def _misfits(old: "Side", failing: list[tuple[Attempt, Attempt]]) -> Iterator[Diagnostic]:
    """Today's world or checks may suit only the new version, which then fails in another way."""
    assert old.spec and old.spec.checkout
    for before, after in failing:
        is_worse = (after.error and not before.error) or failed_slots(after) - failed_slots(before)
        failed = f"At commit {old.spec.checkout.commit[:12]}, {brief(before.case)} failed"
        now = "Now it fails otherwise, which may be a break. Fix it, or commit that change alone."
        if old.displaced and before.reasons != after.reasons:
            yield doubt(
                "todays_world", f"{failed} with today's {_some(list(old.displaced))}. {now}"
            )
            return
        if is_worse and _fails_a_changed_check(before, old.run.cases[before.case], old.spec.root):
            yield doubt("todays_check", f"{failed} a check whose code has changed since. {now}")
            return


def _fails_a_changed_check(attempt: Attempt, case: Case, root: Path) -> bool:
    from ageval.checks.registry import (
        check_digest,
        written_checks,  # a diff of stored runs needs no checks
    )

    failed = {score.definition for score in attempt.scores if score.passed is False} - {None}
    for written in written_checks(case) if failed else ():
        with suppress(AgevalError):  # the commit has no such schema
            failed.discard(check_digest(root, written))
    return bool(failed)


def _failing_in_both(before: Run, after: Run) -> Iterator[tuple[Attempt, Attempt]]:
    for case in sorted(set(before.summary.not_passing).intersection(after.summary.not_passing)):
        yield before.result(case).typical, after.result(case).typical


def _want_of(attempt: Attempt) -> str | None:
    errors = (attempt.error and attempt.error.message, *(call.error for call in attempt.calls))
    return next((error for error in errors if error and _WANTING.search(error)), None)


def _first_failed(run: Run) -> str | None:
    """Return a case that the run failed, and that counts in the verdict."""
    summary = run.summary
    failed = (case for case, status in summary.not_passing.items() if status != "unscored")
    return min((case for case in failed if case not in summary.quarantined), default=None)


def _doubt_newer_files(side: "Side", case: str) -> None:
    """An index that the new version built would make the old side fail just as the new does."""
    assert side.spec and side.spec.checkout
    if newer := sorted(side.missing_files - _looked_for(side)):
        side.report(
            doubt(
                "newer_ignored_file",
                f"The side at commit {side.spec.checkout.commit[:12]} failed {brief(case)}, and "
                f"read {_some(newer)}, which git ignores and which is newer than that commit. "
                f"If later code built it, a break would not show. {_USE_BASELINE}",
            )
        )


def _doubt_packages(side: "Side", case: str) -> None:
    """An upgrade that breaks a case would break it on the old side too."""
    from ageval.targets.checkout.requirements import unmet_pins, unmet_requirements

    spec = side.spec
    assert spec and spec.checkout
    declared, today = side.run.manifest.dependencies or (), declared_dependencies(spec.working_root)
    if unmet := [*unmet_requirements(declared, today), *unmet_pins(spec.root, spec.working_root)]:
        side.report(
            doubt(
                "other_packages",
                f"The side at commit {spec.checkout.commit[:12]} failed {brief(case)}, and ran on "
                f"other packages than it declares ({_some(unmet)}). If those broke it, the break "
                f"would not show. {_USE_BASELINE}",
            )
        )


def _doubt_one_service(old: "Side", new: "Side") -> None:
    """A commit holds a service's settings. Only a `setup` hook can start its code."""
    if not (old.spec and new.spec and (old.spec.checkout or new.spec.checkout)):
        return
    one, other = ((each.settings, committed_variables(each)) for each in (old.spec, new.spec))
    if one == other and old.spec.settings.url and not old.spec.settings.setup:
        old.report(
            doubt(
                "one_service",
                "Both sides sent the same requests to the same service, which no git ref changes. "
                "Give each version a target with its own url, or compare with a baseline.",
            )
        )


def _doubt_shared_files(old: "Side", new: "Side", left: Mapping[str, str]) -> None:
    """A cache on disk would hand the old side's answers to the new."""
    if not (old.spec and new.spec):
        return
    for name, stamp in old.files.items():
        is_one_file = (old.spec.root / name).resolve() == (new.spec.root / name).resolve()
        if stamp in (CHANGED, WRITTEN) and new.files.get(name, WRITTEN) != WRITTEN and is_one_file:
            # One that it only saved again had all that it asked for, and so is a cache.
            is_added_to = file_digest(new.spec.root / name) != left.get(name)
            text = f"The new side read {name}, which the old side had written to."
            if new.files[name] == CHANGED and is_added_to and _ran_an_effect(old):
                remedy = "If tools keep their data there, give each attempt its own with a fixture."
                new.report(note("shared_database", f"{text} {remedy}"))
            else:
                remedy = "Switch that cache off, or give each side a file of its own."
                new.report(doubt("shared_file", f"{text} {remedy}"))


def _ran_an_effect(side: "Side") -> bool:
    calls = (call for result in side.run.results() for call in result.typical.calls)
    return any(is_effect(call, side.world.read_only_tools) and not call.stub for call in calls)


def _some(names: list[str]) -> str:
    return ", ".join(names[:3]) + (f" and {len(names) - 3:,} more" if names[3:] else "")
