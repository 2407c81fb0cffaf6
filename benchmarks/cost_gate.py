"""How often the gate is wrong about tokens: a seeded simulation of the real `diff`.

Usage: python -m benchmarks.cost_gate [DIFFS FOR EACH ROW]
"""

import random
import sys
from collections import Counter
from collections.abc import Callable

from langchain_core.language_models.fake_chat_models import GenericFakeChatModel
from langchain_core.messages import AIMessage

import ageval

Spending = Callable[[random.Random, int], float]  # the tokens of one attempt at a case
CASES = [ageval.Case(input={"n": n}) for n in range(20)]


def varying(dice: random.Random, _: int) -> float:
    return 1000 * dice.lognormvariate(0, 0.3)


def spiking(dice: random.Random, _: int) -> float:
    return dice.uniform(950, 1050) * (10 if dice.random() < 0.05 else 1)


def times(factor: float, cases: int) -> Spending:
    return lambda dice, n: varying(dice, n) * (factor if n < cases else 1)


def simulate(old: Spending, new: Spending, diffs: int, baseline: bool) -> Counter[str]:
    dice = random.Random(0)

    def target(spending: Spending) -> Callable[[dict[str, int]], object]:
        def answer(given: dict[str, int]) -> object:
            tokens = round(spending(dice, given["n"]))
            usage = {"input_tokens": tokens, "output_tokens": 0, "total_tokens": tokens}
            reply = AIMessage("scripted", usage_metadata=usage)
            return GenericFakeChatModel(messages=iter([reply])).invoke("").content

        return answer

    verdicts = Counter[str]()
    for _ in range(diffs):
        before = ageval.run(target(old), CASES, trials=3) if baseline else target(old)
        verdicts[ageval.diff(before, target(new), CASES).verdict] += 1
    return verdicts


def main(diffs: int) -> None:
    rows = [
        ("None", varying, varying),
        ("None; one attempt in 20 costs ten times as much", spiking, spiking),
        ("Every case costs 1.5 times as much", varying, times(1.5, len(CASES))),
        ("One case costs 20 times as much", varying, times(20, 1)),
    ]
    print("| Change | Stopped, against a baseline | Stopped, both sides live |\n|---|---|---|")
    for name, old, new in rows:
        outcomes = (simulate(old, new, diffs, baseline) for baseline in (True, False))
        shares = (f"{1 - each['pass'] / diffs:.1%}" for each in outcomes)
        print(f"| {name} | {' | '.join(shares)} |", flush=True)


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 400)
