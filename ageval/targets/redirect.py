"""Making a process import a project from a checkout, however the project is installed."""

import os
import sys
from functools import partial
from importlib.machinery import ModuleSpec
from importlib.util import spec_from_file_location
from pathlib import Path

from ageval.errors import AgevalError
from ageval.git import Checkout
from ageval.references import Adjuster, is_users_file
from ageval.targets.loading import loaded_sources
from ageval.targets.spec import Spec


def import_from(checkout: Checkout) -> None:
    """For the rest of this process. It also moves to the checkout, for files that are opened."""
    sys.path[:] = [_twin(checkout, entry or ".") for entry in sys.path]
    sys.meta_path.insert(0, Adjuster(partial(_redirect, checkout)))
    here = checkout.twin_of(Path.cwd())
    here.mkdir(parents=True, exist_ok=True)
    os.chdir(here)


def require_version(checkout: Checkout, spec: Spec) -> None:
    """A loaded graph that owes nothing to the checkout would be compared with itself."""
    files = [file.resolve() for file in loaded_sources()]
    if any(file.is_relative_to(checkout.copy) for file in files):
        return
    # A name's settings do come from the checkout, and may be all that there is to compare.
    if spec.settings.graph and (files or not spec.declared):
        raise AgevalError(
            f"{spec.text} is loaded from outside the repository, or from a file that git ignores, "
            "so it has no version at this ref. Commit it, and name it by a relative path."
        )


def _twin(checkout: Checkout, path: str) -> str:
    """An environment that lies inside the repository is no part of the project."""
    return str(checkout.twin_of(Path(path))) if is_users_file(path) else path


def _redirect(checkout: Checkout, spec: ModuleSpec) -> ModuleSpec | None:
    """An editable install may use a finder of its own, which `sys.path` does not steer."""
    if spec.origin is None or spec.name.partition(".")[0] == "ageval":
        return spec
    twin = _twin(checkout, spec.origin)
    if twin == spec.origin or Path(twin).resolve() == Path(spec.origin).resolve():
        return spec
    if not Path(twin).is_file():
        raise ModuleNotFoundError(f"No module named {spec.name!r} at this ref", name=spec.name)
    return spec_from_file_location(spec.name, twin)
