"""The check of what an attempt left behind, as its fixture tells it."""

from typing import Annotated, Any

from pydantic import Field

from ageval.checks.reading import difference, listing
from ageval.checks.registry import check, outcome
from ageval.checks.subject import Subject
from ageval.core.records import Score
from ageval.core.values import MISSING, brief, lookup, to_plain, values_match


@check(is_value=lambda mapping: True)
def world(subject: Subject, values: Annotated[dict[str, Any], Field(min_length=1)]) -> Score:
    left, faults = subject.world, []
    found = {key: lookup(left, key) for key in values}
    for key, expected in values.items():
        if found[key] is MISSING:
            faults.append(f"{key}: expected {brief(to_plain(expected))}, but {_lack(left, key)}")
        elif not values_match(expected, found[key]):
            faults.append(f"{key}: {difference(to_plain(expected), found[key])}")
    actual = {key: value for key, value in found.items() if value is not MISSING}
    return outcome("; ".join(faults) or None, expected=to_plain(values), actual=actual)


def _lack(left: Any, key: str) -> str:
    """What there is where the path ends."""
    while key and lookup(left, key) is MISSING:
        key = key.rpartition(".")[0]
    holder = lookup(left, key) if key else left
    if isinstance(holder, dict) and holder:
        return f"{key or 'the world'} has only {listing(holder)}"
    return f"{key or 'the world'} is {brief(holder)}"
