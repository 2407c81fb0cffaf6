"""From traffic to a strong golden set: harvest, mutate, paste the suggestions, and mutate again.

Usage: python strengthen.py [FILE TO KEEP THE SET IN]

It works in a scratch copy of this example, without the golden set that was written by hand.
"""

import json
import shutil
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import yaml

HERE = Path(__file__).parent


def ageval(project: Path, *words: str) -> Any:
    command = [sys.executable, "-m", "ageval", *words, "--format", "json"]
    return json.loads(subprocess.check_output(command, cwd=project))


def harvest(project: Path, seed: int = 0) -> Path:
    """Makes `project` a copy of the example whose only cases are harvested. Returns their file."""
    ignored = shutil.ignore_patterns("golden.yaml", ".ageval", "ageval.baseline.jsonl")
    shutil.copytree(HERE, project, ignore=ignored, dirs_exist_ok=True)
    subprocess.run([sys.executable, "traffic.py", "traffic.db", str(seed)], cwd=project, check=True)
    found = ageval(project, "harvest", "traffic.db", "--values")
    print(f"harvest: {len(found['cases'])} cases from {found['threads']} threads", flush=True)
    return project / "golden.yaml"


def mutate(project: Path) -> list[dict[str, Any]]:
    """Returns the suggestions. The harvested stubs answer, so no tool runs."""
    found = ageval(project, "mutate")
    unchecked = [each for each in found["mutants"] if each["status"] == "unchecked"]
    print(f"mutate: score {found['score']:.0%}, {len(unchecked)} unchecked", flush=True)
    return [*filter(None, (each["suggestion"] or each["turn_suggestion"] for each in unchecked))]


def paste(suggestions: list[dict[str, Any]], golden: Path) -> None:
    """What you would do by hand, after reading each check."""
    cases = {case["id"]: case for case in yaml.safe_load(golden.read_text(encoding="utf-8"))}
    for each in suggestions:
        case = cases[each["case"]]
        owner = case["turns"][each["turn"] - 1] if "turn" in each else case
        checks = owner.setdefault("checks", [])
        if each["check"] not in checks:
            checks.append(each["check"])
            place = each["case"] + (f", turn {each['turn']}" if "turn" in each else "")
            print(f"paste: {place} {json.dumps(each['check'])}", flush=True)
    golden.write_text(yaml.safe_dump([*cases.values()], sort_keys=False), encoding="utf-8")


def main(keep: list[str]) -> None:
    with TemporaryDirectory() as folder:
        golden = harvest(Path(folder))
        paste(mutate(golden.parent), golden)
        mutate(golden.parent)
        if keep:
            shutil.copy(golden, keep[0])


if __name__ == "__main__":
    main(sys.argv[1:])
