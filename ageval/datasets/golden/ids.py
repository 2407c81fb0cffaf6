"""Giving every case an id of its own."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import chain, count
from typing import Any

from ageval.core.cases import Case
from ageval.core.errors import AgevalError
from ageval.core.values import brief, canonical_json, digest, to_plain


def unique_ids(cases: Iterable[Case]) -> list[Case]:
    """The cases, with those that were named after the same input told apart."""
    listed = list(cases)
    problems = [
        f"Cases {first + 1} and {again + 1} have the duplicate id {brief(listed[again].id)!r}. "
        "Rename one."
        for first, again in repeated_ids(listed)
    ]
    if problems:
        raise AgevalError("\n".join(problems))
    return rename_twins(listed)


def repeated_ids(cases: list[Case]) -> Iterator[tuple[int, int]]:
    """The positions of the first and of a later case that were given the same id."""
    seen: dict[str, int] = {}
    for index, case in enumerate(cases):
        if case.has_own_id and seen.setdefault(case.id, index) != index:
            yield seen[case.id], index


def rename_twins(cases: list[Case]) -> list[Case]:
    """Rename, in place, cases whose names collide. Their order in the list plays no part."""
    uses = Counter(case.id for case in cases)
    twins: defaultdict[str, list[int]] = defaultdict(list)
    for index, case in enumerate(cases):
        if uses[case.id] > 1 and not case.has_own_id:
            twins[case.id].append(index)
    taken = {name for name, times in uses.items() if times > len(twins.get(name, ()))}
    for name in sorted(twins):
        for stem, indexes in _by_call(cases, name, twins[name]):
            numbered = chain([stem], (f"{stem} ({number})" for number in count(2)))
            free = (x for x in numbered if x not in taken and (x == name or x not in twins))
            # Numbers, unlike digests, survive an edit of the expectation.
            for index in sorted(indexes, key=lambda at: canonical_json(cases[at].to_dict())):
                cases[index] = replace(cases[index], id=next(free))
                taken.add(cases[index].id)
    return cases


def _by_call(cases: list[Case], name: str, indexes: list[int]) -> list[tuple[str, list[int]]]:
    """Twins that call the target in different ways, each kind under a name of its own."""
    kinds: defaultdict[str, list[int]] = defaultdict(list)
    for index in indexes:
        kinds[f"{name} #{digest(call_of(cases[index]), 3)}"].append(index)
    # Adding a twin with a config of its own leaves the first case its name.
    bare = [x for x in kinds if len(kinds) == 1 or not any(call_of(cases[kinds[x][0]])[1:])]
    return [(name if bare == [stem] else stem, kinds[stem]) for stem in sorted(kinds)]


def call_of(case: Case) -> Any:
    """All that the target is given: the inputs, then the rest."""
    return to_plain([case.inputs, case.resume, case.config, case.context, *case.world])
