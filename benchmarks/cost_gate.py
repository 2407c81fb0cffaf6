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


def varying(rng: random.Random, _: int) -> float:
    """Return about 1,000 tokens, give or take 30%."""
    return 1000 * rng.lognormvariate(0, 0.3)


def spiking(rng: random.Random, _: int) -> float:
    """Return close to 1,000 tokens, and ten times as many in one attempt of 20."""
    return rng.uniform(950, 1050) * (10 if rng.random() < 0.05 else 1)


def times(factor: float, cases: int) -> Spending:
    """Return `varying`, multiplied by a factor in the first few cases."""
    return lambda rng, n: varying(rng, n) * (factor if n < cases else 1)


def simulate(old: Spending, new: Spending, diffs: int, baseline: bool) -> Counter[str]:
    """Run diffs of a target that spends so many tokens, and count their verdicts."""
    rng = random.Random(0)

    def target(spending: Spending) -> Callable[[dict[str, int]], object]:
        def answer(case_input: dict[str, int]) -> object:
            tokens = round(spending(rng, case_input["n"]))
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
        shares = (f"{1 - verdicts['pass'] / diffs:.1%}" for verdicts in outcomes)
        print(f"| {name} | {' | '.join(shares)} |", flush=True)


if __name__ == "__main__":
    main(int(sys.argv[1]) if len(sys.argv) > 1 else 400)
