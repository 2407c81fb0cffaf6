"""Whether the two sides of a diff were really two whole versions, by the files that they used."""

import os
import re
from collections.abc import Iterator
from typing import TYPE_CHECKING

from ageval.analysis.run import Run
from ageval.opened_files import CHANGED, WRITTEN
from ageval.records import Attempt
from ageval.values import brief

if TYPE_CHECKING:
    from ageval.running.side import Side

_WANTING = re.compile(
    r"FileNotFoundError|ModuleNotFoundError|ImportError|No such file|unable to open database"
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


def raise_doubts(old: "Side | None", new: "Side | None", before: Run, after: Run) -> None:
    """What an old side lacks is a doubt where that could hide a break, and else a warning."""
    if new:
        new.warn(*lacks_of(new))
    if old and old.spec and old.spec.checkout:
        _doubt_failures(old, new, list(_failing_in_both(before, after)))
    if old and new:
        _doubt_shared_files(old, new)


def _doubt_failures(
    old: "Side", new: "Side | None", failing: list[tuple[Attempt, Attempt]]
) -> None:
    lacks = lacks_of(old, new)
    both_lack = bool(new and new.spec and new.spec.checkout)
    differing = [(a, b) for a, b in failing if both_lack or a.reasons != b.reasons]
    (old.doubt if differing else old.warn)(*lacks)
    for before, after in () if lacks else differing:
        if (want := _want_of(before)) and not _want_of(after):
            old.doubt(
                f"At commit {old.run.manifest.commit}, {brief(before.case)} failed for want of a "
                f"file or module, so a break there would not show ({brief(want, 160)}). Install "
                "or commit what it lacks, or compare with a baseline."
            )
            return


def _failing_in_both(before: Run, after: Run) -> Iterator[tuple[Attempt, Attempt]]:
    for case in sorted(set(before.summary.not_passing).intersection(after.summary.not_passing)):
        yield before.result(case).typical, after.result(case).typical


def _want_of(attempt: Attempt) -> str | None:
    errors = (attempt.error and attempt.error.message, *(call.error for call in attempt.calls))
    return next((error for error in errors if error and _WANTING.search(error)), None)


def _doubt_shared_files(old: "Side", new: "Side") -> None:
    """A cache on disk would hand the old side's answers to the new."""
    if not (old.spec and new.spec):
        return
    for name, stamp in old.files.items():
        is_one_file = (old.spec.root / name).resolve() == (new.spec.root / name).resolve()
        if stamp in (CHANGED, WRITTEN) and new.files.get(name, WRITTEN) != WRITTEN and is_one_file:
            say = new.warn if new.files[name] == CHANGED else new.doubt
            say(
                f"The new side read {name}, which the old side had written to. Switch that cache "
                "off, or give each side a file of its own."
            )


def _some(names: list[str]) -> str:
    return ", ".join(names[:3]) + (f" and {len(names) - 3:,} more" if names[3:] else "")
