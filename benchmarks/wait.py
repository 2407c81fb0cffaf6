"""How long a small diff and its blame keep a user waiting, against importing the agent once.

The project is examples/support in a git repository, with its pull request on a branch.
docs/performance.md gives the method.

Usage: python -m benchmarks.wait [ROUNDS]
"""

import os
import shutil
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

from benchmarks.measuring import AGEVAL, ROOT, Command, Cost, alone, busy_cores, warning_if_busy

ROUNDS = 7
_IMPORT = "import agent"


def make_repository(folder: Path) -> None:
    """Commit the example on `main`, and its pull request on the branch that is checked out."""
    leftovers = shutil.ignore_patterns(".ageval", "__pycache__")
    shutil.copytree(ROOT / "examples" / "support", folder, ignore=leftovers)
    (folder / ".gitignore").write_text("__pycache__/\n", encoding="utf-8")
    author = ["-c", "user.name=Example", "-c", "user.email=example@example.com"]
    for words in (
        ["init", "--initial-branch=main"],
        ["add", "--all"],
        ["commit", "--no-gpg-sign", "--message=Add the support agent"],
        ["switch", "--create", "tidy"],
        ["apply", "pull-request.patch"],
        ["commit", "--no-gpg-sign", "--all", "--message=Tidy the prompt and the tools"],
    ):
        subprocess.run(["git", *author, *words], cwd=folder, check=True, capture_output=True)


def _ageval(words: str, prints: str, status: int = 0) -> Command:
    return Command([AGEVAL, *words.split()], lambda printed: prints in printed, status)


def commands() -> dict[str, Command]:
    """Return the commands of one round by name, with the yardstick first."""
    alone(_ageval("run agent@main --out .ageval/old", "100.0%"))
    alone(_ageval("run agent --out .ageval/new", "83.3%"))
    return {
        _IMPORT: Command([sys.executable, "-c", _IMPORT], lambda printed: not printed),
        "ageval diff agent@main": _ageval("diff agent@main", " 2 broken", 1),
        "ageval diff that passes": _ageval("diff agent@HEAD", "PASS"),
        "ageval blame agent@main": _ageval("blame agent@main", "proven both ways", 1),
        "ageval run, of one case": _ageval("run agent --limit 1", "of 1 passed"),
        "ageval diff of stored runs": _ageval("diff .ageval/old .ageval/new", "83.3%", 3),
        "ageval show": _ageval("show", "83.3%"),
        "ageval --help": _ageval("--help", "Check a change:"),
    }


def _describe(seconds: Sequence[float], yardsticks: Sequence[float]) -> str:
    """Return the median of the rounds' ratios, their range, and the median time."""
    ratios = [value / yardstick for value, yardstick in zip(seconds, yardsticks, strict=True)]
    spread = f"({min(ratios):.2f} to {max(ratios):.2f})"
    return f"{median(ratios):5.2f} times {spread:16} {median(seconds):5.2f} s"


def report(costs: dict[str, list[Cost]]) -> None:
    print(f"{'':28}{'Wall time':40}CPU of all processes")
    for name, rounds in costs.items():
        wall = _describe([cost.wall for cost in rounds], [cost.wall for cost in costs[_IMPORT]])
        cpu = _describe([cost.cpu for cost in rounds], [cost.cpu for cost in costs[_IMPORT]])
        print(f"{name:28}{wall:40}{cpu}")


def main(rounds: int) -> None:
    with TemporaryDirectory() as folder:
        project = Path(folder, "support")
        make_repository(project)
        os.chdir(project)
        by_name = commands()
        for command in by_name.values():  # writes bytecode, and warms the disk's cache
            alone(command)
        others = busy_cores()
        costs: dict[str, list[Cost]] = {name: [] for name in by_name}
        for _ in range(rounds):
            for name, command in by_name.items():
                costs[name].append(alone(command))
        warning = warning_if_busy(others)
    report(costs)
    if warning:
        print(f"{warning}, so trust only the CPU.")


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else ROUNDS)
