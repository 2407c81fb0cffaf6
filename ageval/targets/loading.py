"""Loading a target from its text, and leaving no trace for the next one to trip on."""

import os
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from typing import Any

from ageval.errors import AgevalError
from ageval.references import Reference, from_source, import_object, is_users_file, parse_reference
from ageval.settings import Project
from ageval.settings.targets import TargetSettings
from ageval.targets.base import Target
from ageval.targets.langgraph.graph import Defaults
from ageval.targets.names import (
    environment,
    langgraph_json,
    named_targets,
    project_variables,
    target_settings,
    target_variables,
)
from ageval.targets.objects import Factory, target_from
from ageval.targets.prompt import PromptTarget
from ageval.values import digest, plain


@contextmanager
def opened(target: Any, project: Project, working_tree: Path | None = None) -> Iterator[Target]:
    """A target, given as text or as an object, ready for attempts and in its environment."""
    with ExitStack() as stack:
        if isinstance(target, str):
            tree = working_tree or project.root
            stack.enter_context(environment(project_variables(project, tree)))
            stack.enter_context(environment(target_variables(target, project, tree)))
            stack.enter_context(_own_imports())
            loaded = load_target(target, project)
        else:
            loaded = target_from(target, label_of(target), Defaults())
        stack.callback(loaded.close)
        loaded.open()
        yield loaded


def label_of(target: Any) -> str:
    if isinstance(target, str):
        return target
    name = getattr(target, "__name__", None) or getattr(target, "name", None)
    return str(name or type(target).__name__)


def load_target(text: str, project: Project) -> Target:
    settings = target_settings(text, project)
    if settings.url:
        from ageval.targets.http.service import HttpTarget  # httpx is needed only here

        return HttpTarget(text, settings, project.root)
    if settings.prompt:
        return PromptTarget(settings, project.root)
    if settings.graph is None:
        raise AgevalError(
            f'[targets.{text}] names nothing to run. Add graph = "file.py:name", a prompt or a url.'
        )
    return _load_graph(text, settings, project)


def _load_graph(text: str, settings: TargetSettings, project: Project) -> Target:
    reference = parse_reference(settings.graph or "")
    for local in langgraph_json(project.root).get("dependencies") or ():
        folders = (project.root / local, project.root / local / "src")
        sys.path[:0] = [str(folder.resolve()) for folder in folders if folder.is_dir()]
    # What is typed is relative to where it was typed; what a file names, to that file.
    root = project.root if text in named_targets(project) else _root_of(reference, project)
    _forget_namesakes((root / reference.module).parent if reference.is_file else root)
    found = import_object(reference, root)
    defaults = Defaults(settings.config, settings.context)
    if reference.arguments is None:
        return target_from(found, text, defaults)
    arguments, keywords = reference.arguments
    return Factory(
        partial(found, *arguments, **keywords) if callable(found) else found, text, defaults
    )


def _root_of(reference: Reference, project: Project) -> Path:
    here = Path.cwd()
    sys.path[:0] = [str(each) for each in (project.root, project.root / "src") if each.is_dir()]
    elsewhere = reference.is_file and not (here / reference.module).exists()
    return project.root if elsewhere and (project.root / reference.module).exists() else here


def _users_modules() -> dict[str, Path]:
    files = {name: vars(module).get("__file__") for name, module in _modules()}
    return {
        name: Path(file)
        for name, file in files.items()
        if isinstance(file, str) and file.endswith(".py") and is_users_file(file)
    }


def _modules() -> list[tuple[str, Any]]:
    return [(name, each) for name, each in list(sys.modules.items()) if hasattr(each, "__dict__")]


def _forget_namesakes(folder: Path) -> None:
    """Drop modules from elsewhere that would stand in for the target's own of the same name."""
    folder = folder.resolve()
    for name, file in _users_modules().items():
        top = name.partition(".")[0]
        own = (folder / f"{top}.py").is_file() or (folder / top / "__init__.py").is_file()
        if own and top != "__main__" and folder not in file.resolve().parents:
            del sys.modules[name]


@contextmanager
def _own_imports() -> Iterator[None]:
    """Afterwards, forget the modules that the target brought, so another version loads its own."""
    path = list(sys.path)
    known = {name: sys.modules[name] for name in _users_modules()}
    before = set(sys.modules)
    try:
        with from_source():
            yield
    finally:
        brought = _users_modules().keys() - before
        parents = {name.rpartition(".")[0] for name in brought} - before
        for name in brought | parents:  # a namespace package has no file, yet holds its children
            sys.modules.pop(name, None)
        sys.modules.update(known)
        sys.path[:] = path


def source_digest(text: str, project: Project) -> str:
    """Of a loaded target's settings and modules: changed code must not resume an earlier run."""
    sources = target_sources(text, project)
    return digest([plain(target_settings(text, project)), sorted(sources.values())])


def target_sources(text: str, project: Project) -> dict[Path, str]:
    """A prompt's template is as much the target's code as a module is."""
    sources, prompt = loaded_sources(), target_settings(text, project).prompt
    if prompt and (template := project.root / prompt).is_file():
        sources[template] = file_digest(template)
    return sources


def loaded_sources() -> dict[Path, str]:
    files = {file for name, file in _users_modules().items() if name != "__main__"}
    return {file: file_digest(file) for file in files if file.is_file()}


def file_digest(file: Path) -> str:
    return digest(file.read_text("latin-1"))


def overridden_settings(text: str, project: Project) -> list[str]:
    """Many graphs let a variable outrank their config, which makes two configs one version."""
    settings = target_settings(text, project)
    given = settings.config | settings.config.get("configurable", {}) | settings.context
    return [
        f"The target {text} sets {key}, and the environment sets {key.upper()}. If the graph "
        f"prefers the environment, the setting has no effect: unset {key.upper()}."
        for key, value in given.items()
        if os.environ.get(key.upper(), str(value)) != str(value) and key not in ("user", "path")
    ]
