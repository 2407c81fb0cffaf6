"""The statistics behind the verdict. See docs/reference/verdict.md; tests check them by SciPy."""

import math
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from functools import cache

Count = tuple[int, int]  # passes, attempts
Pair = tuple[tuple[float, ...], tuple[float, ...]]  # one case's values, old and new


def mean(values: Sequence[float]) -> float:
    return math.fsum(values) / len(values)


def wilson_interval(passes: int, total: int) -> tuple[float, float]:
    """The 95% interval of a pass rate."""
    z = 1.959963984540054
    centre = (passes + z * z / 2) / (total + z * z)
    margin = z * math.sqrt(passes * (total - passes) / total + z * z / 4) / (total + z * z)
    return max(0.0, centre - margin), min(1.0, centre + margin)


def pass_hat_k(counts: Mapping[Count, int]) -> list[float]:
    """For k from 1 up, the unbiased estimate of the chance that k attempts at a case all pass."""
    cases = sum(counts.values())
    most = min((trials for _, trials in counts), default=0)
    return [
        sum(n * math.comb(s, k) / math.comb(t, k) for (s, t), n in counts.items()) / cases
        for k in range(1, most + 1)
    ]


_RATES = [i / 40 for i in range(41)]


@cache
def _chances(passes: int, attempts: int) -> list[float]:
    """The chance of exactly this count, at each pass rate."""
    ways = math.comb(attempts, passes)
    return [ways * rate**passes * (1 - rate) ** (attempts - passes) for rate in _RATES]


@cache
def at_most(passes: int, attempts: int) -> list[float]:
    """The chance of this many passes or fewer, at each pass rate."""
    rows = [_chances(count, attempts) for count in range(passes + 1)]
    return [sum(row[i] for row in rows) for i in range(len(_RATES))]


class Reliability:
    """How many of a set's cases pass at each rate, estimated from their counts.

    Luck can only fake a break in a case that rarely passes. Knowing how many such cases there are
    lets a steady set convict quickly, and keeps a large or shaky one from raising more alarms.
    """

    def __init__(self, counts: Mapping[Count, int]) -> None:
        self.mostly_fails = sum(n * (2 * s - t) for (s, t), n in counts.items()) < 0
        # Expectation-maximisation, with one imagined case of unknown rate, to rule none out.
        unknown = 1 / len(_RATES)
        self.cases = [unknown] * len(_RATES)
        for _ in range(40):
            shares = [unknown] * len(_RATES)
            for count, cases in counts.items():
                joint = [a * b for a, b in zip(self.cases, _chances(*count), strict=True)]
                scale = cases / sum(joint)
                shares = [share + each * scale for share, each in zip(shares, joint, strict=True)]
            self.cases = shares

    def lucky_drops(self, old: Count, new: Count) -> float:
        """How many cases would drop this far, or further, if nothing had changed."""
        as_good = (1 - chance for chance in at_most(old[0] - 1, old[1]))
        return sum(n * a * b for n, a, b in zip(self.cases, as_good, at_most(*new), strict=True))


def chance_of_fall(pairs: Iterable[Pair]) -> float:
    """A bound on the chance that the cases' means fall this far in sum, if nothing had changed.

    This is the paired permutation test, which shuffles each case's attempts between the sides.
    Chernoff's bound stands in for the shuffling: it needs no dice, and is never too low.
    """
    cases = Counter(pairs)
    fall = sum(n * (mean(old) - mean(new)) for (old, new), n in cases.items())
    shuffles = [(_shares(old, new), len(old), n) for (old, new), n in cases.items()]
    variance = sum(
        n * size * (len(shares) - size) / (len(shares) - 1) * mean([s * s for s in shares])
        for shares, size, n in shuffles
    )
    if fall <= 0 or variance <= 0:
        return 1.0
    best = 0.0
    for factor in (0.25, 0.4, 0.6, 0.8, 1, 1.3, 2, 4, 16, 64):
        t = factor * fall / variance
        logs = (n * _log_mean_exp([t * s for s in shares], size) for shares, size, n in shuffles)
        best = min(best, sum(logs) - t * fall)
    return math.exp(best)


def _shares(old: Sequence[float], new: Sequence[float]) -> list[float]:
    """What each value adds to the case's fall when it is dealt to the old side."""
    centre, weight = mean([*old, *new]), 1 / len(old) + 1 / len(new)
    return [(value - centre) * weight for value in (*old, *new)]


def _log_mean_exp(values: list[float], size: int) -> float:
    """log(mean(exp(sum(subset)))) over all subsets of a size, by summing symmetric polynomials."""
    sums = [0.0] + [-math.inf] * size
    for seen, value in enumerate(values, 1):
        for k in range(min(seen, size), 0, -1):
            low, high = sorted((sums[k], sums[k - 1] + value))
            sums[k] = high + math.log1p(math.exp(low - high))
    return sums[size] - math.log(math.comb(len(values), size))
