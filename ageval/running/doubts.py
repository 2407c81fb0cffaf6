"""Whether the two sides of a diff were really two whole versions, by the files that they used."""

import os
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

from ageval import git
from ageval.analysis.run import Run
from ageval.analysis.scoring import failed_slots
from ageval.cases import Case
from ageval.diagnostics import doubt, note
from ageval.errors import AgevalError
from ageval.opened_files import CHANGED, WRITTEN, digest_of
from ageval.records import Attempt
from ageval.targets.variables import committed_variables
from ageval.trees.built import source_of_built, unread_changes
from ageval.values import brief

if TYPE_CHECKING:
    from ageval.running.side import Side

_WANTING = re.compile(
    r"FileNotFoundError|ModuleNotFoundError|ImportError|No such file|unable to open database"
    r"|KeyError: '[A-Z][A-Z0-9_]{2,}'|[Ee]nvironment variable"
)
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
    if names := sorted(side.lacked | unseen):
        lacks.append(f"{at} {_some(names)}, which git does not track. {_REMEDY}")
    if checkout.missing:
        lacks.append(
            f"{at} the submodule {_some(list(checkout.missing))}, whose commit this clone lacks. "
            "Fetch it in that submodule, or compare with a baseline."
        )
    return lacks


def report_lacks(side: "Side") -> None:
    side.report(*(note("ran_without", text) for text in lacks_of(side)))


def displacement_in(side: "Side") -> list[str]:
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
    return {name: digest_of(side.spec.root / name) for name in written}


def raise_doubts(
    old: "Side | None", new: "Side | None", before: Run, after: Run, left: Mapping[str, str]
) -> None:
    """What an old side lacks is a doubt where that could hide a break, and else a warning.

    `left` is what the old side had left when the new one began.
    """
    if new:
        report_lacks(new)
    if old and old.spec and old.spec.checkout:
        _doubt_failures(old, new, failing := list(_failing_in_both(before, after)))
        if failing:
            _doubt_built_files(old, new)
            texts = displacement_in(old) or _misfits(old, failing)
            old.report(*(doubt("todays_world", text) for text in texts))
    if old and new:
        _doubt_shared_files(old, new, left)
        _doubt_one_service(old, new)


def _doubt_failures(
    old: "Side", new: "Side | None", failing: list[tuple[Attempt, Attempt]]
) -> None:
    lacks = lacks_of(old, new)
    both_lack = bool(new and new.spec and new.spec.checkout)
    differing = [(a, b) for a, b in failing if both_lack or a.reasons != b.reasons]
    for text in lacks:
        old.report(doubt("untracked_file", text) if differing else note("ran_without", text))
    for before, after in () if lacks else differing:
        if (want := _want_of(before)) and not _want_of(after):
            old.report(
                doubt(
                    "missing_at_commit",
                    f"At commit {old.run.manifest.commit}, {brief(before.case)} failed for want "
                    "of a file, module or variable, so a break there would not show "
                    f"({brief(want, 160)}). Install, commit or set what it lacks, or compare with "
                    "a baseline.",
                )
            )
            return


def _misfits(old: "Side", failing: list[tuple[Attempt, Attempt]]) -> Iterator[str]:
    """Today's world or checks may suit only the new version, which then fails in another way."""
    assert old.spec and old.spec.checkout
    for before, after in failing:
        is_worse = (after.error and not before.error) or failed_slots(after) - failed_slots(before)
        if old.displaced and before.reasons != after.reasons:
            what = f"with today's {_some(list(old.displaced))}"
        elif is_worse and _fails_a_changed_check(before, old.run.cases[before.case], old.spec.root):
            what = "a check whose code has changed since"
        else:
            continue
        yield (
            f"At commit {old.spec.checkout.commit[:12]}, {brief(before.case)} failed {what}. Now "
            "it fails in another way, which may be a break. Mend it, or commit that change alone."
        )
        return


def _fails_a_changed_check(attempt: Attempt, case: Case, root: Path) -> bool:
    from ageval.checks.metrics import written_checks  # a diff of stored runs needs no checks
    from ageval.checks.registry import digest_in

    failed = {score.definition for score in attempt.scores if score.passed is False} - {None}
    for written in written_checks(case) if failed else ():
        with suppress(AgevalError):  # the commit has no such schema
            failed.discard(digest_in(root, written))
    return bool(failed)


def _failing_in_both(before: Run, after: Run) -> Iterator[tuple[Attempt, Attempt]]:
    for case in sorted(set(before.summary.not_passing).intersection(after.summary.not_passing)):
        yield before.result(case).typical, after.result(case).typical


def _want_of(attempt: Attempt) -> str | None:
    errors = (attempt.error and attempt.error.message, *(call.error for call in attempt.calls))
    return next((error for error in errors if error and _WANTING.search(error)), None)


def _doubt_built_files(old: "Side", new: "Side | None") -> None:
    """An index of the new version's documents would make the old side fail just as the new does."""
    assert old.spec and old.spec.checkout
    checkout = old.spec.checkout
    root, stamps = old.spec.working_root, old.files | (new.files if new else {})
    kept = (name for name in old.files if stamps[name] not in (CHANGED, WRITTEN))
    files = (name for name in sorted(kept) if not name.endswith(".py") and (root / name).is_file())
    untracked = (name for name in files if (root / name).resolve() not in checkout.tracked)
    shared = [name for name in untracked if git.is_ignored(root / name, root)]
    read = {(root / name).resolve() for name in stamps}
    if not (shared and (changed := unread_changes(checkout, read))):
        return None
    at, remedy = f"The side at commit {checkout.commit[:12]} read", "Compare with a baseline."
    for name in shared:
        if source := source_of_built(root / name, changed, checkout):
            return old.report(
                doubt(
                    "built_file",
                    f"{at} {name}, which git ignores, and which holds text of today's "
                    f"{os.path.relpath(source, root)}. {remedy}",
                )
            )
    sources = _some([os.path.relpath(each, root) for each in changed])
    return old.report(
        note(
            "maybe_built_file",
            f"{at} today's {_some(shared)}, which git ignores. If that is built from {sources}, a "
            f"break reads as still failing. {remedy}",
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
            # One that it added to may be a log. One that it only saved again had all that it asked.
            is_added_to = digest_of(new.spec.root / name) != left.get(name)
            is_log = new.files[name] == CHANGED and is_added_to
            text = (
                f"The new side read {name}, which the old side had written to. Switch that cache "
                "off, or give each side a file of its own."
            )
            new.report(note("shared_log", text) if is_log else doubt("shared_file", text))


def _some(names: list[str]) -> str:
    return ", ".join(names[:3]) + (f" and {len(names) - 3:,} more" if names[3:] else "")
