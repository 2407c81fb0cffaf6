"""This module loads a target, and afterwards restores the folder, variables and imports."""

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
    parse_reference,
    temporary_imports,
    unload_shadowing_modules,
    user_modules,
    without_bytecode,
)
from ageval.core.values import digest
from ageval.targets.base import Target
from ageval.targets.factories import FactoryTarget, target_from_object
from ageval.targets.langgraph.config import RunDefaults
from ageval.targets.langgraph.server_settings import (
    ignored_setting_notes,
    load_store_index,
    name_on_server,
)
from ageval.targets.prompt import PromptTarget
from ageval.targets.spec import TargetSpec, dependency_folders
from ageval.targets.variables import TRACING_OFF, target_variables, with_variables


@contextmanager
def open_target(
    spec_or_object: TargetSpec | Any,
    label: str = "",
    traced: bool = False,
    owns_process: bool = False,
) -> Iterator[Target]:
    """Yield a target that is ready for attempts, with its environment variables set.

    Its modules are forgotten afterwards, unless it `owns_process`, which then ends.
    """
    spec = spec_or_object if isinstance(spec_or_object, TargetSpec) else None
    with ExitStack() as cleanup:
        # A target that changes the folder would otherwise move the reports too.
        cleanup.callback(os.chdir, Path.cwd())
        if spec:
            variables = target_variables(spec)
            if not traced:
                variables |= TRACING_OFF
            cleanup.enter_context(with_variables(variables))
            cleanup.enter_context(without_bytecode() if owns_process else temporary_imports())
            target = load_target(spec)
        else:
            target = target_from_object(spec_or_object, label, RunDefaults())
        cleanup.callback(target.close)
        target.open()
        if spec and spec.checkout and target.capture_level == CAPTURE_STREAM:
            raise AgevalError(
                f"{spec.text} runs on a server, which has only what is deployed now, so it has no "
                "version at a commit. Compare it with a baseline, or with another deployment."
            )
        yield target


def load_target(spec: TargetSpec) -> Target:
    """Return the kind of target that a spec's settings name. It is not yet open."""
    settings = spec.settings
    # The first two are imported late, because only they need httpx.
    if settings.url:
        from ageval.targets.http.service import HttpTarget

        return HttpTarget(spec.text, settings, spec.root)
    if settings.server:
        from ageval.targets.deployed.graph import DeployedTarget

        return DeployedTarget.from_settings(settings, f"[targets.{spec.text}]")
    if settings.prompt:
        return PromptTarget(settings, spec.root)
    if settings.graph is None:
        raise AgevalError(
            f'[targets.{spec.text}] names nothing to run. Add graph = "file.py:name", a prompt '
            "or a url."
        )
    return _load_graph(spec, parse_reference(settings.graph))


def _load_graph(spec: TargetSpec, reference: Reference) -> Target:
    sys.path[:0] = dependency_folders(spec.root)
    if spec.is_named_in_settings:
        base = spec.root
    else:
        sys.path[:0] = [str(folder) for folder in (spec.root, spec.root / "src") if folder.is_dir()]
        base = _base_of_typed_path(reference, spec.root)
    if reference.is_file:
        unload_shadowing_modules((base / reference.module).parent)
    else:
        unload_shadowing_modules(base)
    user_object = import_object(reference, base)
    defaults = RunDefaults(
        config=spec.settings.config,
        context=spec.settings.context,
        served_as=name_on_server(spec, reference, base),
        index=load_store_index(spec.root),
    )
    if reference.arguments is None:
        return target_from_object(user_object, spec.text, defaults)
    if callable(user_object):
        arguments, keywords = reference.arguments
        user_object = partial(user_object, *arguments, **keywords)
    return FactoryTarget(user_object, spec.text, defaults)


def _base_of_typed_path(reference: Reference, project_root: Path) -> Path:
    """Return the current folder, or the project's if the file exists only there."""
    current = Path.cwd()
    is_missing_here = reference.is_file and not (current / reference.module).exists()
    if is_missing_here and (project_root / reference.module).exists():
        return project_root
    return current


def source_digests(spec: TargetSpec) -> dict[Path, str]:
    """Return a digest of each file of a loaded target's code, a prompt's template included."""
    digests = imported_source_digests()
    if spec.settings.prompt:
        template = spec.root / spec.settings.prompt
        if template.is_file():
            digests[template] = source_digest(template)
    return digests


def imported_source_digests() -> dict[Path, str]:
    """Return a digest of each of the user's modules that this process has imported."""
    files = {file for name, file in user_modules().items() if name != "__main__"}
    return {file: source_digest(file) for file in files if file.is_file()}


def source_digest(file: Path) -> str:
    """Return a digest of a source file, which is the same whatever its line endings."""
    return digest(file.read_text("latin-1"))


def settings_diagnostics(spec: TargetSpec) -> list[Diagnostic]:
    """Return a diagnostic for each of a target's settings that has no effect."""
    if spec.settings.server:
        return _unsent_variable_doubts(spec)
    if spec.settings.graph:
        return [note("server_feature_ignored", text) for text in ignored_setting_notes(spec.root)]
    return []


def _unsent_variable_doubts(spec: TargetSpec) -> list[Diagnostic]:
    settings = spec.settings
    if not isinstance(settings.env, dict):
        return []
    sent = " ".join([settings.server or "", *settings.headers.values()])
    doubts = []
    for name in settings.env:
        if "${" + name + "}" not in sent:
            text = (
                f"The target {spec.text} sets {name}, which never reaches its server. Take it out "
                "of `env`, and set it there or pass the value in `context`."
            )
            doubts.append(doubt("variable_not_sent", text))
    return doubts
