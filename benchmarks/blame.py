"""`ageval.blame` on the regressions planted in examples/support, each among harmless edits.

Usage: python -m benchmarks.blame [SHARE OF ATTEMPTS THAT FAIL BY CHANCE] [NAME]...
"""

import os
import subprocess
import sys
import time
from contextlib import ExitStack
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any
from unittest.mock import patch

import ageval
from benchmarks import planted

EDITS = 16


def blame_of(regression: planted.Regression, project: Path, seed: int = 0) -> dict[str, Any]:
    edits = planted.among_harmless(regression, EDITS - len(regression.edits), seed)
    with ExitStack() as stack:
        stack.callback(os.chdir, Path.cwd())
        os.chdir(planted.repository(project, edits))
        found: dict[str, Any] = ageval.blame("agent@main", "agent").to_dict()["blame"]
    return found


def is_exact(culprit: dict[str, Any], regression: planted.Regression) -> bool:
    """Whether it names the guilty edits and their helpers, and no others."""
    pairs = ((culprit["edits"], regression.guilty), (culprit["needs"], regression.needs))
    return all(
        len(named) == len(real) and all(any(_is(one, each) for one in named) for each in real)
        for named, real in pairs
    )


def _is(named: dict[str, Any], real: planted.Edit) -> bool:
    def words(old: str, new: str) -> set[str]:
        return {*old.split()} ^ {*new.split()}

    found = "".join(words(named["old"], named["new"]))
    return named["file"] == real.file and all(word in found for word in words(real.old, real.new))


def start_of_a_variant() -> float:
    """The time for one attempt on a new mix, against that for importing LangGraph."""
    from ageval.workflows.blame.mixes import Mixes

    times, attempt = [], Mixes.attempt

    def timed(*arguments: Any) -> Any:
        began = time.perf_counter()
        outcomes = attempt(*arguments)
        times.append(time.perf_counter() - began)
        return outcomes

    with TemporaryDirectory() as folder, patch.object(Mixes, "attempt", timed):
        blame_of(planted.REGRESSIONS["removed-tool"], Path(folder))
    began = time.perf_counter()
    subprocess.run([sys.executable, "-c", "import langgraph.graph"], check=True)
    return sorted(times)[len(times) // 2] / (time.perf_counter() - began)


def main(noise: str, names: list[str]) -> None:
    print(
        "| Regression | Result | Cases | Variants | Attempts | Model calls |\n" + "|---" * 6 + "|"
    )
    for name in names or planted.REGRESSIONS:
        regression = planted.REGRESSIONS[name]
        with TemporaryDirectory() as folder, patch.dict(os.environ, SUPPORT_FAIL_RATE=noise):
            found = blame_of(regression, Path(folder))
        proven = [each for each in found["culprits"] if each["proven"]]
        exact = all(is_exact(each, regression) for each in proven)
        result = "WRONG" if not exact else "proven" if proven else "unproven"
        blamed = {case for each in proven for case in each["cases"]}  # also for their effects
        cases = f"{len(blamed.intersection(regression.broken))} of {len(regression.broken)}"
        spent = " | ".join(str(found[key]) for key in ("variants", "attempts", "model_calls"))
        print(f"| {name} | {result} | {cases} | {spent} |", flush=True)
    if not names:
        print(f"\nA variant, with its attempt: {start_of_a_variant():.2f} of LangGraph's import")


if __name__ == "__main__":
    main(sys.argv[1] if sys.argv[1:] else "0", sys.argv[2:])
