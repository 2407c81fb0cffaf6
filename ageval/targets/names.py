"""Targets by name, from `ageval.toml` and `langgraph.json`, and the environment that each needs."""

import json
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from ageval.errors import AgevalError, suggest
from ageval.settings import Project
from ageval.settings.targets import TargetSettings


def langgraph_json(root: Path) -> dict[str, Any]:
    path = root / "langgraph.json"
    if not path.is_file():
        return {}
    try:
        declared = json.loads(path.read_text(encoding="utf-8-sig"))
    except ValueError as error:
        raise AgevalError(f"{path} is not valid UTF-8 JSON: {error}. Mend it there.") from None
    if not isinstance(declared, dict) or not isinstance(declared.get("graphs", {}), dict):
        raise AgevalError(f'{path} must hold {{"graphs": {{"name": "./file.py:graph"}}}}.')
    return declared


def named_targets(project: Project) -> dict[str, TargetSettings]:
    """`ageval.toml` may add settings to a name from `langgraph.json`, or refer to one."""
    graphs = {
        name: str(entry.get("path") if isinstance(entry, dict) else entry)
        for name, entry in langgraph_json(project.root).get("graphs", {}).items()
    }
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
    raise AgevalError(
        f"There is no target or stored run {text!r}. "
        + (suggest(text, targets) or "Write path/file.py:name or package.module:name.")
    )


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
    declared = langgraph_json(project.root).get("env") or {}
    files = [".env", declared] if isinstance(declared, str) else [".env"]
    found = {name: value for f in files for name, value in read_env_file(working_tree / f).items()}
    unset = {name: value for name, value in found.items() if name not in os.environ}
    # A mapping is part of the version under test, so nothing may override it.
    mapped = {} if isinstance(declared, str) else {k: str(v) for k, v in declared.items()}
    tracing = {} if project.settings.langsmith else {"LANGSMITH_TRACING_V2": "false"}
    return unset | mapped | tracing


def target_variables(settings: TargetSettings, working_tree: Path) -> dict[str, str]:
    if not isinstance(settings.env, str):
        return settings.env
    if not (path := working_tree / settings.env).is_file():
        raise AgevalError(f"There is no file {path}, which a target's `env` names. Create it.")
    return read_env_file(path)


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
