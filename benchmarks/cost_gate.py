"""How often the gate is wrong about tokens: a seeded simulation of it and its reruns.

Usage: python -m benchmarks.cost_gate [DIFFS FOR EACH ROW]
"""

import gc
import random
import sys
from collections import Counter
from collections.abc import Callable
from dataclasses import replace

from langchain_core.language_models import FakeListChatModel

import ageval
from ageval.core.records import Attempt
from benchmarks.dice import Outcome, Sides, dice_diff

TokenCount = Callable[[random.Random, int], float]  # the tokens of one attempt at a case
CASES = [ageval.Case(id=str(n), input={"n": n}) for n in range(20)]


def varying(rng: random.Random, _: int) -> float:
    """Return about 1,000 tokens, give or take 30%."""
    return 1000 * rng.lognormvariate(0, 0.3)


def spiking(rng: random.Random, _: int) -> float:
    """Return close to 1,000 tokens, and ten times as many in one attempt of 20."""
    return rng.uniform(950, 1050) * (10 if rng.random() < 0.05 else 1)


def times(factor: float, cases: int) -> TokenCount:
    """Return `varying`, multiplied by a factor in the first few cases."""
    return lambda rng, n: varying(rng, n) * (factor if n < cases else 1)


def simulate(old: TokenCount, new: TokenCount, diffs: int, sides: Sides) -> Counter[str]:
    """Run diffs of a target that spends so many tokens, and count their verdicts."""
    model = FakeListChatModel(responses=["scripted"])
    source = ageval.run(lambda _: model.invoke("").content, CASES[:1])
    attempt = source.result(CASES[0].id).typical

    def outcome(count_tokens: TokenCount) -> Outcome:
        def spend(case: str, luck: float) -> Attempt:
            tokens = round(count_tokens(random.Random(luck), int(case)))
            call = replace(attempt.outside[0], tokens=tokens, input_tokens=tokens)
            return replace(attempt, outside=(call,))

        return spend

    rng = random.Random(0)
    return Counter(
        dice_diff(source, CASES, outcome(old), outcome(new), sides, rng).verdict
        for _ in range(diffs)
    )


def main(diffs: int) -> None:
    rows = [
        ("None", varying, varying),
        ("None; one attempt in 20 costs ten times as much", spiking, spiking),
        ("Every case costs 1.5 times as much", varying, times(1.5, len(CASES))),
        ("One case costs 20 times as much", varying, times(20, 1)),
    ]
    gc.freeze()  # or the collector walks LangChain's modules in every diff
    # An edit that changes what a call costs has changed its request, so the sides always part.
    columns = (Sides.BASELINE, Sides.UNPAIRED, Sides.PARTING)
    print(f"| Change | {' | '.join(sides.value for sides in columns)} |\n|---|---|---|---|")
    for name, old, new in rows:
        outcomes = (simulate(old, new, diffs, sides) for sides in columns)
        shares = (f"{1 - verdicts['pass'] / diffs:.1%}" for verdicts in outcomes)
        print(f"| {name} | {' | '.join(shares)} |", flush=True)


if __name__ == "__main__":
    main(int(sys.argv[1]) if len(sys.argv) > 1 else 400)
