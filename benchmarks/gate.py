"""How often the gate is wrong on a noisy target: a seeded simulation of the real `diff`.

Usage: python -m benchmarks.gate [DIFFS FOR EACH ROW] [HOW THE ROWS' NAMES START]
"""

import gc
import random
import sys
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass

from langchain_core.language_models import FakeListChatModel

import ageval

MIXED = [1.0] * 25 + [0.98] * 10 + [0.9] * 3 + [0.7] * 2 + [0.5] * 2 + [0.0]
FOUR_BROKEN = [0.0] * 4 + MIXED[4:]
ROWS = [  # the change, the old rates, the new, and whether the old side is a baseline
    ("None", MIXED, MIXED, True),
    ("One case from 1.0 to 0", MIXED, [0.0, *MIXED[1:]], True),
    ("One case from 1.0 to 0.1", MIXED, [0.1, *MIXED[1:]], True),
    ("Four cases from 1.0 to 0", MIXED, FOUR_BROKEN, True),
    ("Every rate times 0.7", MIXED, [rate * 0.7 for rate in MIXED], True),
    ("None; ten times the cases", MIXED * 10, MIXED * 10, True),
    ("One case from 1.0 to 0; ten times the cases", MIXED * 10, [0.0, *(MIXED * 10)[1:]], True),
    ("None; 43 cases at 0.98", [0.98] * 43, [0.98] * 43, True),
    ("None; 43 cases at 0.5", [0.5] * 43, [0.5] * 43, True),
    ("None; 43 cases at 0.2", [0.2] * 43, [0.2] * 43, True),
    ("None; both sides live", MIXED, MIXED, False),
    ("None; 43 cases at 0.5; both sides live", [0.5] * 43, [0.5] * 43, False),
    ("One case from 1.0 to 0; both sides live", MIXED, [0.0, *MIXED[1:]], False),
    ("Four cases from 1.0 to 0; both sides live", MIXED, FOUR_BROKEN, False),
]


@dataclass
class GateOutcome:
    """What the diffs of one row came to."""

    verdicts: Counter[str]
    attempts: float  # on the new side, on average
    reruns: float  # on both sides, on average
    misnamed: float  # cases called broken whose rate did not change, on average

    def share(self, *verdicts: str) -> float:
        """Return the share of the diffs that had one of these verdicts."""
        return sum(self.verdicts[verdict] for verdict in verdicts) / self.verdicts.total()


def simulate(old: list[float], new: list[float], diffs: int, baseline: bool = True) -> GateOutcome:
    """Run diffs of a target in which each case passes at its rate.

    Without a three-trial baseline, the old side is live too. Then nothing but a call to a model,
    here a scripted one, shows that the target is noisy.
    """
    model = FakeListChatModel(responses=["scripted"])
    rng, attempts = random.Random(f"{old}{new}"), Counter[str]()

    def target(side: str, rates: list[float]) -> Callable[[dict[str, int]], dict[str, bool]]:
        def answer(case_input: dict[str, int]) -> dict[str, bool]:
            attempts[side] += 1
            if not baseline:
                model.invoke("")
            return {"right": rng.random() < rates[case_input["n"]]}

        return answer

    cases = [ageval.Case(input={"n": n}, expect={"right": True}) for n in range(len(old))]
    unchanged = {case.id for n, case in enumerate(cases) if old[n] == new[n]}
    verdicts, misnamed = Counter[str](), 0
    for _ in range(diffs):
        old_target = target("old", old)
        before = ageval.run(old_target, cases, trials=3) if baseline else old_target
        diff = ageval.diff(before, target("new", new), cases)
        verdicts[diff.verdict] += 1
        misnamed += len(unchanged.intersection(diff.broken))
    trials_per_case = 4 if baseline else 2  # on both sides together
    reruns = attempts.total() / diffs - len(cases) * trials_per_case
    return GateOutcome(verdicts, attempts["new"] / diffs, reruns, misnamed / diffs)


def main(diffs: int, name_prefix: str) -> None:
    gc.freeze()  # or the collector walks LangChain's modules in every diff
    print("| Change | Blocked | Inconclusive | New attempts | Reruns | Wrongly named |")
    print("|---" * 6 + "|")
    for name, old, new, baseline in ROWS:
        if name.startswith(name_prefix):
            print(row(name, simulate(old, new, diffs, baseline)), flush=True)


def row(name: str, outcome: GateOutcome) -> str:
    shares = f"{outcome.share('regression'):.1%} | {outcome.share('inconclusive'):.1%}"
    means = f"{outcome.attempts:.1f} | {outcome.reruns:.1f} | {outcome.misnamed:.3f}"
    return f"| {name} | {shares} | {means} |"


if __name__ == "__main__":
    main(int(sys.argv[1]) if len(sys.argv) > 1 else 1000, "".join(sys.argv[2:]))
