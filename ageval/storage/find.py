"""Stored runs by name: a folder, an id, or a baseline file, also at a git ref."""

import json
from collections.abc import Collection
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path

from ageval.analysis.policy import Policy
from ageval.analysis.run import Run
from ageval.core.errors import AgevalError
from ageval.core.git import file_at, split_ref
from ageval.core.settings import Project
from ageval.storage.baseline_file import Baseline, parse_baseline
from ageval.storage.files import json_line, report_damage, write_atomically
from ageval.storage.runs import MANIFEST_FILE, ageval_folder, make_ageval_folder, read_run


def find_run(text: str, project: Project) -> Run | None:
    """None where the text names no stored run, and so may name a target."""
    if run := _stored(text, project):
        run.manifest.prices = run.manifest.prices | project.settings.own_prices()
    return run


def _stored(text: str, project: Project) -> Run | None:
    name, ref = split_ref(text)
    if is_baseline_name(name, project):
        path = Path(name)
        if not path.exists() and name == project.settings.baseline:
            path = project.root / name
        return parse_baseline(file_at(path, ref), text) if ref else read_baseline(path, text)
    if "(" in text:  # a target's arguments can be longer than any file's name
        return None
    for folder in (Path(text), ageval_folder(project.root) / "runs" / text):
        if (folder / MANIFEST_FILE).is_file():
            return read_run(folder)
    return None


def is_baseline_name(name: str, project: Project) -> bool:
    return name.endswith(".jsonl") or name == project.settings.baseline


def require_run(text: str, project: Project) -> Run:
    if run := find_run(text, project):
        return run
    raise AgevalError(f"There is no stored run {text!r}. `ageval history` lists those there are.")


def read_baseline(path: Path, place: str) -> Baseline:
    if not path.is_file():
        raise AgevalError(f"There is no baseline {place}. Make one with: ageval accept")
    return parse_baseline(path.read_bytes(), place)


@dataclass(frozen=True)
class LastReport:
    """What `ageval show` shows when it is given nothing."""

    runs: list[str]  # one, or a diff's two
    fail_on: list[str] | None = None


def save_last_report(project: Project, last: LastReport) -> None:
    runs = [str(Path(name).resolve()) if Path(name).exists() else name for name in last.runs]
    line = json_line(vars(last) | {"runs": runs})
    write_atomically(make_ageval_folder(project.root) / "last.json", [line])


def load_last_report(project: Project) -> LastReport:
    path = ageval_folder(project.root) / "last.json"
    if not path.is_file():
        raise AgevalError(
            "Nothing has run here yet. Run `ageval run` or `ageval diff`, or name a run."
        )
    with report_damage(path, "Name the run to show."):
        return LastReport(**json.loads(path.read_bytes()))


def project_policy(project: Project, fail_on: Collection[str] | None = None) -> Policy:
    """Return the policy of a diff in this project. `fail_on` outranks the settings."""

    @cache
    def baseline() -> Run | None:
        name = project.settings.baseline
        try:
            return read_baseline(project.root / name, name)
        except AgevalError:  # one that is missing or in conflict approves nothing
            return None

    return replace(Policy.of(project.settings, fail_on), baseline=baseline)
