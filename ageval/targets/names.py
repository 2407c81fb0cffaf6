"""Targets by name, from `ageval.toml` and `langgraph.json`, and the environment that each needs."""

import json
import os
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from ageval.errors import AgevalError, suggest
from ageval.settings import Project, read_toml
from ageval.settings.targets import TargetSettings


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


def named_targets(project: Project) -> dict[str, TargetSettings]:
    """`ageval.toml` may add settings to a name from `langgraph.json`, or refer to one."""
    declared = langgraph_json(project.root).get("graphs", {})
    graphs = {name: _place_of(graph) for name, graph in declared.items()}
    targets = {name: TargetSettings(graph=graph) for name, graph in graphs.items()}
    for name, settings in project.settings.targets.items():
        graph = graphs.get(settings.graph or name, settings.graph)
        targets[name] = settings.model_copy(update={"graph": graph})
    return targets


def target_settings(text: str, project: Project) -> TargetSettings:
    targets = named_targets(project)
    if text in targets:
        return targets[text]
    if ":" in text:
        return TargetSettings(graph=text)
    if text.endswith(".py"):
        raise AgevalError(f"{text} names only a file. Add the graph's name: {text}:graph")
    fix = suggest(text, targets) or "Write path/file.py:name or package.module:name."
    as_ref = "" if fix.endswith("?") else f" If it is a git ref, write TARGET@{text}."
    raise AgevalError(f"There is no target or stored run {text!r}. {fix}{as_ref}")


def read_env_file(path: Path) -> dict[str, str]:
    if not path.is_file():
        return {}
    from dotenv import dotenv_values

    try:
        values = dotenv_values(path, encoding="utf-8-sig")
    except UnicodeDecodeError:
        raise AgevalError(f"{path} is not UTF-8. Save it as UTF-8.") from None
    return {name: value for name, value in values.items() if value is not None}


def project_variables(project: Project, working_tree: Path) -> dict[str, str]:
    """Files of variables are not committed, so they come from the working tree. The shell wins."""
    declared = langgraph_json(project.root).get("env")
    files = [".env", declared] if isinstance(declared, str) else [".env"]
    found = {name: value for f in files for name, value in read_env_file(working_tree / f).items()}
    unset = {name: value for name, value in found.items() if name not in os.environ}
    # Of LangSmith's four switches, this one outranks the others.
    return unset | ({} if project.settings.langsmith else {"LANGSMITH_TRACING_V2": "false"})


def target_variables(text: str, project: Project, working_tree: Path) -> dict[str, str]:
    """These are part of the version under test, so they outrank the shell's."""
    declared = langgraph_json(project.root).get("env")
    mapped = {k: str(v) for k, v in declared.items()} if isinstance(declared, dict) else {}
    own = target_settings(text, project).env
    if not isinstance(own, str):
        return mapped | own
    if not (path := working_tree / own).is_file():
        raise AgevalError(f"There is no file {path}, which a target's `env` names. Create it.")
    return mapped | read_env_file(path)


def declared_variables(project: Project) -> Iterator[dict[str, str]]:
    """Each set that a target may be given. One that cannot be read has been given to none."""
    yield read_env_file(project.root / ".env")
    with suppress(AgevalError):
        yield project_variables(project, project.root)
        for name in named_targets(project):
            with suppress(AgevalError):
                yield target_variables(name, project, project.root)


@contextmanager
def environment(variables: Mapping[str, str]) -> Iterator[None]:
    before = {name: os.environ.get(name) for name in variables}
    os.environ.update(variables)
    try:
        yield
    finally:
        for name, value in before.items():
            if value is None:
                os.environ.pop(name, None)
            else:
                os.environ[name] = value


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
