"""What a target's text names, by way of `ageval.toml` and `langgraph.json`."""

import json
import re
from contextlib import nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ageval.core.errors import AgevalError, suggest
from ageval.core.settings import Project, TargetSettings, read_project, read_toml
from ageval.targets.checkout.checkout import Checkout


@dataclass(frozen=True)
class Spec:
    """A target's text, looked up: all that loading it takes, and none of the other settings."""

    text: str
    settings: TargetSettings
    declared: bool  # by a file, so its paths start at `root` and not where it was typed
    working_root: Path  # the project's folder in the working tree
    checkout: Checkout | None = None

    @property
    def root(self) -> Path:
        """The project's folder in the version that is loaded."""
        return self.twin_of(self.working_root)

    def twin_of(self, path: Path) -> Path:
        """Where a path of the working tree is in that version."""
        return self.checkout.twin_of(path) if self.checkout else path


def spec_of(text: str, project: Project, checkout: Checkout | None = None) -> Spec:
    """With a checkout, a name means what it meant at that commit."""
    with checkout.in_errors() if checkout else nullcontext():
        then = read_project(checkout.twin_of(project.root)) if checkout else project
        targets = named_targets(then)
        settings = targets.get(text) or _unnamed(text, targets)
    return Spec(text, settings, text in targets, project.root, checkout)


def langgraph_json(root: Path) -> dict[str, Any]:
    path = root / "langgraph.json"
    if not path.is_file():
        return {}
    try:
        declared = json.loads(path.read_text(encoding="utf-8-sig"))
    except ValueError as error:
        raise AgevalError(f"{path} is not valid UTF-8 JSON: {error}. Mend it there.") from None
    if wanted := _misshapen(declared):
        raise AgevalError(f"{path} must hold {wanted}.")
    return dict(declared)


def _misshapen(declared: Any) -> str | None:
    """An example of the first part that is not as LangGraph's server wants it."""
    graphs = declared.get("graphs", {}) if isinstance(declared, dict) else None
    if not isinstance(graphs, dict) or not all(_place_of(each) for each in graphs.values()):
        return '{"graphs": {"name": "./file.py:graph"}}'
    needs = declared.get("dependencies") or []
    if not isinstance(needs, list) or not all(isinstance(each, str) for each in needs):
        return '"dependencies" as a list of texts, such as ["."]'
    if not isinstance(declared.get("env") or {}, str | dict):
        return '"env" as one path, such as ".env", or as a mapping'
    return None


def _place_of(graph: Any) -> str | None:
    place = graph.get("path") if isinstance(graph, dict) else graph
    return place if isinstance(place, str) else None


def declared_graphs(root: Path) -> dict[str, str]:
    """Each graph of `langgraph.json`, with its place."""
    declared = langgraph_json(root).get("graphs", {})
    return {name: _place_of(graph) or "" for name, graph in declared.items()}


def named_targets(project: Project) -> dict[str, TargetSettings]:
    """`ageval.toml` may add settings to a name from `langgraph.json`, or refer to one."""
    graphs = declared_graphs(project.root)
    targets = {name: TargetSettings(graph=graph) for name, graph in graphs.items()}
    for name, settings in project.settings.targets.items():
        graph = graphs.get(settings.graph or name, settings.graph)
        targets[name] = settings.model_copy(update={} if settings.server else {"graph": graph})
    return targets


def _unnamed(text: str, targets: dict[str, TargetSettings]) -> TargetSettings:
    if ":" in text:
        return TargetSettings(graph=text)
    if text.endswith(".py"):
        raise AgevalError(f"{text} names only a file. Add the graph's name: {text}:graph")
    fix = suggest(text, targets) or "Write path/file.py:name or package.module:name."
    as_ref = "" if fix.endswith("?") else f" If it is a git ref, write TARGET@{text}."
    raise AgevalError(f"There is no target or stored run {text!r}. {fix}{as_ref}")


def declared_dependencies(root: Path) -> tuple[str, ...]:
    """What the project says that it needs, wherever it says so."""
    found = [each for each in langgraph_json(root).get("dependencies") or () if each[:1] != "."]
    if (requirements := root / "requirements.txt").is_file():
        lines = requirements.read_text("utf-8-sig", errors="replace").splitlines()
        found += [line.partition("#")[0] for line in lines]
    if (root / "pyproject.toml").is_file():
        declared = read_toml(root / "pyproject.toml")
        found += declared.get("project", {}).get("dependencies", [])
        poetry = declared.get("tool", {}).get("poetry", {}).get("dependencies", {})
        found += [f"{name} {version}" for name, version in poetry.items()]
    # A URL may hold a password.
    bare = {re.sub(r"\s+|(?<=//)[^/@]*@", "", each) for each in found}
    return tuple(sorted(bare - {""}))
