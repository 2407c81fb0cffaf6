"""The view of what `ageval blame` found."""

from ageval.analysis.blame import Blame, BlamedEdit, Culprit
from ageval.analysis.diff import Diff
from ageval.core.git import split_ref
from ageval.core.values import plural
from ageval.reports import wording
from ageval.reports.view import Accusation, Patch

_SHOWN = 6  # edits of one culprit
_NAMED = 4  # cases


def accusations(blame: Blame) -> list[Accusation]:
    """One for each culprit, and one for what is unexplained."""
    found = [_accusation(each, blame.edits) for each in blame.culprits]
    if blame.unexplained:
        found.append(Accusation(f"no edit explains {wording.some(blame.unexplained, _NAMED)}"))
    return found


def notes(blame: Blame) -> list[str]:
    calls = f" and {plural(blame.model_calls, 'model call')}" if blame.model_calls else ""
    spent = f"{plural(blame.variants, 'variant')}, {plural(blame.attempts, 'attempt')}{calls}"
    return [*blame.notes, *([f"The search took {spent}."] if blame.attempts else [])]


def suggestion(diff: Diff) -> str:
    """For a diff that blocks on what `ageval blame` can look into."""
    old, new = diff.old.manifest, diff.new.manifest
    has_versions = new.commit and (not old.id or split_ref(old.target)[1])
    is_blamable = {"broken", "effects", "cost"}.intersection(diff.reasons)
    if diff.blame or not (has_versions and is_blamable):
        return ""
    return "To find the edit that did it, run `ageval blame` with the same arguments.\n"


def _accusation(culprit: Culprit, edits: int) -> Accusation:
    share = f"{len(culprit.edits):,} of {plural(edits, 'edit')}"
    standing = f"proven both ways, {share}" if culprit.proven else f"unproven, {share} suspected"
    patches = [*map(_patch, culprit.edits), *(_patch(each, "needs ") for each in culprit.needs)]
    verb = "breaks" if culprit.proven else "may break"
    text = f"{verb} {wording.some(culprit.cases, _NAMED)}: {standing}"
    more = f", and {len(patches) - _SHOWN:,} more in the JSON" if patches[_SHOWN:] else ""
    return Accusation(text + more, patches[:_SHOWN])


def _patch(edit: BlamedEdit, lead: str = "") -> Patch:
    origin = f'{edit.commit[:7]} "{edit.subject}"' if edit.commit else "not committed"
    if edit.kind == "text":
        return Patch(f"{lead}{edit.file}:{edit.line}", origin, _line(edit.old), _line(edit.new))
    source = f" from {edit.old}" if edit.kind == "renamed" else ""
    return Patch(f"{lead}{edit.file}, {edit.kind}{source}", origin)


def _line(text: str) -> str:
    """A sentence may have been wrapped."""
    return " ".join(text.splitlines())
