"""Telling when a score may be owed to a mask, in values that were stored or recorded."""

from dataclasses import replace
from typing import Any

from ageval.checks.registry import Check
from ageval.checks.subject import Subject
from ageval.core.nested import leaves
from ageval.core.records import Score
from ageval.core.redaction import MASK
from ageval.core.values import canonical_json, lookup, to_plain

_REMEDY = f"it read {MASK} where a value was redacted. Run the case live, with no recording"


def unless_masked(score: Score, subject: Subject, check: Check | None = None) -> Score:
    """The score, or an undecided one if the real values might have scored otherwise."""
    if score.passed is None or (check and _is_sure(check, score)):
        return score
    read = [score.actual, check.definition.also_reads(subject, score) if check else None]
    if not score.passed and score.actual is None:  # what it looked for may be inside a mask
        read.append(subject.output)
    if MASK not in canonical_json(to_plain(read)).lower():
        return score
    return replace(score, passed=None, reason=_REMEDY, missing=False, value=None, digest=None)


def leads_into_mask(output: Any, key: str) -> bool:
    """Return whether a dotted path goes through a value that was redacted whole."""
    names = key.split(".")
    return any(lookup(output, ".".join(names[:end])) == MASK for end in range(1, len(names)))


def _is_sure(check: Check, score: Score) -> bool:
    """Whether the result rests on something that was found, and not in a mask's own letters."""
    is_proof = score.passed is check.definition.finding_means
    return is_proof and not any(map(_may_match_mask, leaves(check.arguments)))


def _may_match_mask(wanted: Any) -> bool:
    return isinstance(wanted, str) and (wanted.lower() in MASK or not {"[", "]"}.isdisjoint(wanted))
