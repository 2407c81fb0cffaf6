"""Loading a target, and leaving no trace for the next one to trip on."""

import os
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from typing import Any

from ageval.core.diagnostics import Diagnostic, doubt, note
from ageval.core.errors import AgevalError
from ageval.core.records import CAPTURE_STREAM
from ageval.core.references import (
    Reference,
    import_object,
    is_users_file,
    parse_reference,
    without_bytecode,
)
from ageval.core.values import digest
from ageval.targets.base import Target
from ageval.targets.factories import Factory, target_from
from ageval.targets.langgraph.config import Defaults
from ageval.targets.langgraph.declared import name_on_server, store_index, unhonoured_keys
from ageval.targets.prompt import PromptTarget
from ageval.targets.spec import Spec, langgraph_json
from ageval.targets.variables import UNTRACED, environment, target_variables


@contextmanager
def opened(given: Spec | Any, label: str = "", traced: bool = False) -> Iterator[Target]:
    """The target of a spec or an object, ready for attempts and in its environment."""
    with ExitStack() as stack:
        stack.callback(os.chdir, Path.cwd())  # or one that moves would take the reports with it
        if isinstance(given, Spec):
            stack.enter_context(environment(target_variables(given) | ({} if traced else UNTRACED)))
            stack.enter_context(_own_imports())
            target = load_target(given)
        else:
            target = target_from(given, label, Defaults())
        stack.callback(target.close)
        target.open()
        if isinstance(given, Spec) and given.checkout and target.sight == CAPTURE_STREAM:
            raise AgevalError(
                f"{given.text} runs on a server, which has only what is deployed now, so it has no "
                "version at a commit. Compare it with a baseline, or with another deployment."
            )
        yield target


def load_target(spec: Spec) -> Target:
    settings = spec.settings
    if settings.url:
        from ageval.targets.http.service import HttpTarget  # httpx is needed only here

        return HttpTarget(spec.text, settings, spec.root)
    if settings.server:
        from ageval.targets.deployed.graph import DeployedTarget

        return DeployedTarget.at(settings, f"[targets.{spec.text}]")
    if settings.prompt:
        return PromptTarget(settings, spec.root)
    if settings.graph is None:
        raise AgevalError(
            f'[targets.{spec.text}] names nothing to run. Add graph = "file.py:name", a prompt '
            "or a url."
        )
    return _load_graph(spec, parse_reference(settings.graph))


def _load_graph(spec: Spec, reference: Reference) -> Target:
    for local in langgraph_json(spec.root).get("dependencies") or ():
        folders = (spec.root / local, spec.root / local / "src")
        sys.path[:0] = [str(folder.resolve()) for folder in folders if folder.is_dir()]
    root = spec.root if spec.declared else _where_typed(reference, spec.root)
    _forget_namesakes((root / reference.module).parent if reference.is_file else root)
    found = import_object(reference, root)
    served_as = name_on_server(spec, reference, root)
    defaults = Defaults(
        spec.settings.config, spec.settings.context, served_as, store_index(spec.root)
    )
    if reference.arguments is None:
        return target_from(found, spec.text, defaults)
    arguments, keywords = reference.arguments
    factory = partial(found, *arguments, **keywords) if callable(found) else found
    return Factory(factory, spec.text, defaults)


def _where_typed(reference: Reference, root: Path) -> Path:
    here = Path.cwd()
    sys.path[:0] = [str(each) for each in (root, root / "src") if each.is_dir()]
    elsewhere = reference.is_file and not (here / reference.module).exists()
    return root if elsewhere and (root / reference.module).exists() else here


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
        with without_bytecode():
            yield
    finally:
        brought = _users_modules().keys() - before
        parents = {name.rpartition(".")[0] for name in brought} - before
        for name in brought | parents:  # a namespace package has no file, yet holds its children
            sys.modules.pop(name, None)
        sys.modules.update(known)
        sys.path[:] = path


def sources_of(spec: Spec) -> dict[Path, str]:
    """A digest of each file of a loaded target's code. A prompt's template is such a file."""
    sources, prompt = loaded_sources(), spec.settings.prompt
    if prompt and (template := spec.root / prompt).is_file():
        sources[template] = file_digest(template)
    return sources


def loaded_sources() -> dict[Path, str]:
    files = {file for name, file in _users_modules().items() if name != "__main__"}
    return {file: file_digest(file) for file in files if file.is_file()}


def file_digest(file: Path) -> str:
    return digest(file.read_text("latin-1"))


def diagnostics_of(spec: Spec) -> list[Diagnostic]:
    """Return what there is to say of the settings that have no effect."""
    if spec.settings.server:
        return [doubt("variable_not_sent", text) for text in _unsent_variables(spec)]
    texts = unhonoured_keys(spec.root) if spec.settings.graph else []
    return [note("server_feature_ignored", text) for text in texts]


def _unsent_variables(spec: Spec) -> list[str]:
    settings = spec.settings
    sent = " ".join([settings.server or "", *settings.headers.values()])
    return [
        f"The target {spec.text} sets {name}, which never reaches its server. Take it out of "
        "`env`, and set it there or pass the value in `context`."
        for name in (settings.env if isinstance(settings.env, dict) else ())
        if f"${{{name}}}" not in sent
    ]
