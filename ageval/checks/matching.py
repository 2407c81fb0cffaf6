"""Matching expected steps or tool calls with those that happened, some of them in parallel."""

from collections.abc import Callable, Sequence

from ageval.core.records import Step

# For each level of subgraph: the superstep, and which of its parallel steps.
Place = tuple[tuple[int, int], ...]
Fits = list[list[int]]  # for each expectation, the indexes of what would satisfy it

_MOST_STATES = 200_000


def places(steps: Sequence[Step]) -> list[Place]:
    found: list[Place] = []
    last: Place = ()
    for index, step in enumerate(steps):
        beside = step.order == "beside" and len(last) > step.depth
        last = (*last[: step.depth], (last[step.depth][0] if beside else index, index))
        found.append(last)
    return found


def ran_before(first: Place, second: Place) -> bool:
    """Whether one step surely ended before the other began."""
    fork = next(((a, b) for a, b in zip(first, second, strict=False) if a != b), None)
    return fork is not None and fork[0][0] < fork[1][0]


def pair_off(fits: Fits) -> dict[int, int]:
    """As many pairs as possible, from what happened to an expectation. Neither is used twice."""
    pairs: dict[int, int] = {}

    def place(wanted: int, tried: set[int]) -> bool:
        for index in sorted(fits[wanted], key=pairs.__contains__):
            if index not in tried:
                tried.add(index)
                if index not in pairs or place(pairs[index], tried):
                    pairs[index] = wanted
                    return True
        return False

    for wanted in range(len(fits)):
        place(wanted, set())
    return pairs


def in_order(fits: Fits, before: Callable[[int, int], bool]) -> bool:
    """Whether the expectations, one for each thing that happened, are in a possible order."""
    count = len(fits)
    if all(index in fits[index] for index in range(count)):
        return True
    needs = [sum(1 << a for a in range(b) if before(a, b)) for b in range(count)]
    blocks = [sum(1 << b for b in range(a, count) if needs[b] >> a & 1) for a in range(count)]
    # Nothing can come earlier than all that it needs, or later than all that it blocks.
    fits = [
        [i for i in each if needs[i].bit_count() <= at < count - blocks[i].bit_count()]
        for at, each in enumerate(fits)
    ]
    if len(pair_off(fits)) < count:
        return False
    kinds = [(blocks[i], *(i in each for each in fits)) for i in range(count)]
    pending, seen = [0], {0}  # each is the set of things used so far, as bits
    while pending:
        used = pending.pop()
        if used.bit_count() == count:
            return True
        ready = (i for i in fits[used.bit_count()] if not used >> i & 1 and not needs[i] & ~used)
        further = {used | 1 << i for i in {kinds[i]: i for i in ready}.values()} - seen
        pending += further
        seen |= further
        if len(seen) > _MOST_STATES:
            raise OverflowError('too many parallel steps to order. Use "match": "unordered"')
    return False
