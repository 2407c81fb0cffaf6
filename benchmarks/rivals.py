"""The same cases and the same check without ageval. Prints how many cases passed.

Usage: python -m benchmarks.rivals bare|pydantic-evals MODULE:FACTORY CASES
"""

import json
import sys
from collections.abc import Iterable
from importlib import import_module
from pathlib import Path
from typing import Any


def bare(graph: Any, cases: Iterable[Any]) -> int:
    return sum(graph.invoke(case["input"])["label"] == case["expect"]["label"] for case in cases)


def pydantic_evals(graph: Any, cases: Iterable[Any]) -> int:
    from pydantic_evals import Case, Dataset
    from pydantic_evals.evaluators import EqualsExpected

    def label(given: Any) -> Any:
        return graph.invoke(given)["label"]

    dataset = Dataset[Any, Any, Any](
        name="speed",
        cases=[Case(inputs=c["input"], expected_output=c["expect"]["label"]) for c in cases],
        evaluators=[EqualsExpected()],
    )
    report = dataset.evaluate_sync(label, max_concurrency=1, progress=False)
    return sum(case.assertions["EqualsExpected"].value for case in report.cases)


def main(rival: str, target: str, cases: str) -> None:
    module, factory = target.split(":")
    graph = getattr(import_module(module), factory)()
    evaluate = {"bare": bare, "pydantic-evals": pydantic_evals}[rival]
    with Path(cases).open(encoding="utf-8") as lines:
        print(evaluate(graph, map(json.loads, lines)))


if __name__ == "__main__":
    main(*sys.argv[1:])
