"""How often blame proves the right edit under noise: the real search, with dice in place of runs.

Usage: python -m benchmarks.blame_noise [SEARCHES FOR EACH ROW]
"""

import random
import sys
from collections import Counter
from collections.abc import Sequence

from ageval.analysis.flips import FALSE_ALARMS, Flip
from ageval.analysis.statistics import Reliability
from ageval.workflows.blame.minimize import Outcome
from ageval.workflows.blame.search import CulpritSearch, Mix, OutOfBudget
from ageval.workflows.blame.texts import Edit

# The counts of a dozen cases on both sides of a diff, of which one broke.
_RELIABILITY = Reliability({(2, 2): 9, (1, 2): 3})
# The edits, the guilty ones, the noise, and the new version's pass rate.
_ROWS = [
    *((16, 1, 0, 0), (1000, 1, 0, 0)),
    *((16, 1, 0.1, 0), (1000, 1, 0.1, 0), (16, 2, 0.1, 0), (16, 1, 0.3, 0)),
    *((16, 1, 0, 0.3), (16, 1, 0, 0.6)),
]


class SimulatedRunner:
    """A `MixRunner` whose attempts fail by chance, half the time just as the new version does.

    With a `pass_rate`, the guilty edits break the case only now and then.
    """

    noisy = True

    def __init__(
        self, guilty: Mix, noise: float, chance: random.Random, pass_rate: float = 0
    ) -> None:
        self._pass_rate = pass_rate
        self._guilty, self._noise, self._chance = guilty, noise, chance
        self.attempts = 0
        self.variants: set[Mix] = set()

    def attempt(self, mix: Mix, cases: Sequence[str], reuse: bool) -> list[Outcome]:
        self.attempts += len(cases)
        self.variants.add(mix)
        if self.attempts > 200:
            raise OutOfBudget
        return [self._outcome(mix) for _ in cases]

    def _outcome(self, mix: Mix) -> Outcome:
        if self._chance.random() < self._noise:
            return "breaks" if self._chance.random() < 0.5 else "unresolved"
        if self._pass_rate and self._chance.random() < self._pass_rate:
            return "passes"
        return "breaks" if self._guilty <= mix else "passes"

    def shortlists(self, case: str) -> list[Mix]:
        return []

    def was_refused(self, mix: Mix, case: str) -> bool:
        return False

    def could_not_run(self, mix: Mix) -> bool:
        return False

    def withhold_caches(self, case: str) -> bool:
        return False

    def is_beyond_luck(self, flip: Flip) -> bool:
        return _RELIABILITY.lucky_drops(flip.old, flip.new) <= FALSE_ALARMS


def simulate(
    edits: int, guilty: int, noise: float, searches: int, pass_rate: float = 0
) -> Counter[str]:
    """Return these sums over the searches: right, wrong, variants and attempts."""
    chance, sums = random.Random(f"{edits} {guilty} {noise}"), Counter[str]()
    pool = [Edit("file", n, "", "", n) for n in range(edits)]
    for _ in range(searches):
        planted = frozenset(chance.sample(pool, guilty))
        runner = SimulatedRunner(planted, noise, chance, pass_rate)
        search = CulpritSearch(pool, runner, pass_rates={"case": pass_rate} if pass_rate else {})
        search.explain(["case"])
        for suspect in search.suspects:
            if suspect.proven:
                is_right = suspect.edits.guilty == suspect.edits.all == planted
                sums["right" if is_right else "wrong"] += 1
        sums.update(variants=len(runner.variants), attempts=runner.attempts)
    return sums


def main(searches: int) -> None:
    print("| Edits | Guilty | Noise | Still passes | Right | Wrong | Variants | Attempts |")
    print("|---" * 8 + "|")
    for edits, guilty, noise, pass_rate in _ROWS:
        sums = simulate(edits, guilty, noise, searches, pass_rate)
        mean = {name: n / searches for name, n in sums.items()}
        shares = f"{mean.get('right', 0):.1%} | {mean.get('wrong', 0):.1%}"
        costs = f"{mean['variants']:.1f} | {mean['attempts']:.1f}"
        row = f"{edits:,} | {guilty} | {noise:.0%} | {pass_rate:.0%}"
        print(f"| {row} | {shares} | {costs} |", flush=True)


if __name__ == "__main__":
    main(int(sys.argv[1]) if len(sys.argv) > 1 else 1000)
