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
class Outcome:
    verdicts: Counter[str]
    attempts: float  # on the new side, on average
    reruns: float  # on both sides, on average
    misnamed: float  # cases called broken whose rate did not change, on average

    def share(self, *verdicts: str) -> float:
        return sum(self.verdicts[each] for each in verdicts) / self.verdicts.total()


def simulate(old: list[float], new: list[float], diffs: int, baseline: bool = True) -> Outcome:
    """Each case passes at its rate. Without a three-trial baseline, the old side is live too.

    Then nothing but a call to a model, here a scripted one, shows that the target is noisy.
    """
    model = FakeListChatModel(responses=["scripted"])
    dice, attempts = random.Random(f"{old}{new}"), Counter[str]()

    def target(side: str, rates: list[float]) -> Callable[[dict[str, int]], dict[str, bool]]:
        def answer(given: dict[str, int]) -> dict[str, bool]:
            attempts[side] += 1
            if not baseline:
                model.invoke("")
            return {"right": dice.random() < rates[given["n"]]}

        return answer

    cases = [ageval.Case(input={"n": n}, expect={"right": True}) for n in range(len(old))]
    unchanged = {case.id for case, one, other in zip(cases, old, new, strict=True) if one == other}
    verdicts, misnamed = Counter[str](), 0
    for _ in range(diffs):
        before = ageval.run(target("old", old), cases, trials=3) if baseline else target("old", old)
        diff = ageval.diff(before, target("new", new), cases)
        verdicts[diff.verdict] += 1
        misnamed += len(unchanged.intersection(diff.broken))
    reruns = attempts.total() / diffs - len(cases) * (4 if baseline else 2)
    return Outcome(verdicts, attempts["new"] / diffs, reruns, misnamed / diffs)


def main(diffs: int, start: str) -> None:
    gc.freeze()  # or the collector walks LangChain's modules in every diff
    print("| Change | Blocked | Inconclusive | New attempts | Reruns | Wrongly named |")
    print("|---" * 6 + "|")
    for name, old, new, baseline in ROWS:
        if name.startswith(start):
            print(row(name, simulate(old, new, diffs, baseline)), flush=True)


def row(name: str, outcome: Outcome) -> str:
    shares = f"{outcome.share('regression'):.1%} | {outcome.share('inconclusive'):.1%}"
    means = f"{outcome.attempts:.1f} | {outcome.reruns:.1f} | {outcome.misnamed:.3f}"
    return f"| {name} | {shares} | {means} |"


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 1000, "".join(sys.argv[2:]))
