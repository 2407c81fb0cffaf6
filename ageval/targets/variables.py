"""The environment variables that a project and its targets are given."""

import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path

from ageval.core import git
from ageval.core.errors import AgevalError
from ageval.core.settings import Project
from ageval.targets.checkout.mirror import Mirror
from ageval.targets.spec import Spec, langgraph_json, named_targets, spec_of

# Of LangSmith's four switches, this one outranks the others.
UNTRACED = {"LANGSMITH_TRACING_V2": "false"}


def read_env_file(path: Path) -> dict[str, str]:
    if not path.is_file():
        return {}
    from dotenv import dotenv_values

    try:
        values = dotenv_values(path, encoding="utf-8-sig")
    except UnicodeDecodeError:
        raise AgevalError(f"{path} is not UTF-8. Save it as UTF-8.") from None
    return {name: value for name, value in values.items() if value is not None}


def project_variables(project: Project) -> dict[str, str]:
    """What the project's files of variables add to the shell's, for a judge or a check."""
    found = _unset_in([project.root / name for name in _env_files(project.root)])
    return found | ({} if project.settings.langsmith else UNTRACED)


def target_variables(spec: Spec) -> dict[str, str]:
    """Those, and the target's own, which are part of its version and so outrank the shell's."""
    shared = _unset_in([_env_file(spec, name) for name in _env_files(spec.root)])
    variables = shared | own_variables(spec)
    return Mirror(spec.checkout.site).variables(variables) if spec.checkout else variables


def own_variables(spec: Spec) -> dict[str, str]:
    declared = langgraph_json(spec.root).get("env")
    mapped = {k: str(v) for k, v in declared.items()} if isinstance(declared, dict) else {}
    if isinstance(own := spec.settings.env, str):
        if not (path := _env_file(spec, own)).is_file():
            raise AgevalError(f"There is no file {path}, which a target's `env` names. Create it.")
        own = read_env_file(path)
    return mapped | own


def committed_variables(spec: Spec) -> dict[str, str]:
    """Those that are part of its version: its own, and those of the files that git tracks."""
    files = (name for name in _env_files(spec.root) if git.is_tracked(name, spec.working_root))
    found = {
        name: value for file in files for name, value in read_env_file(spec.root / file).items()
    }
    return found | own_variables(spec)


def _env_file(spec: Spec, name: str) -> Path:
    """One that is committed is part of the version. Any other is the working tree's."""
    working = spec.working_root / name
    return working if spec.checkout and spec.checkout.lacks(working) else spec.root / name


def _env_files(root: Path) -> list[str]:
    declared = langgraph_json(root).get("env")
    return [".env", declared] if isinstance(declared, str) else [".env"]


def _unset_in(files: list[Path]) -> dict[str, str]:
    found = {name: value for file in files for name, value in read_env_file(file).items()}
    return {name: value for name, value in found.items() if name not in os.environ}


def declared_variables(project: Project) -> Iterator[dict[str, str]]:
    """Each set that a target may be given. One that cannot be read has been given to none."""
    yield read_env_file(project.root / ".env")
    with suppress(AgevalError):
        yield project_variables(project)
        for name in named_targets(project):
            with suppress(AgevalError):
                yield target_variables(spec_of(name, project))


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
