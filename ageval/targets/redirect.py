"""Making a process import a project from a checkout, however the project is installed."""

import os
import sys
from collections.abc import Sequence
from importlib.machinery import ModuleSpec
from importlib.util import spec_from_file_location
from pathlib import Path
from types import ModuleType

from ageval.git import Checkout
from ageval.importing import is_users_file


def import_from(checkout: Checkout) -> None:
    """For the rest of this process. It also moves to the checkout, for files that are opened."""
    sys.path[:] = [_twin(checkout, entry or ".") for entry in sys.path]
    sys.meta_path.insert(0, _Redirect(checkout))
    here = checkout.twin_of(Path.cwd())
    here.mkdir(parents=True, exist_ok=True)
    os.chdir(here)


def _twin(checkout: Checkout, path: str) -> str:
    """An environment that lies inside the repository is no part of the project."""
    return str(checkout.twin_of(Path(path))) if is_users_file(path) else path


class _Redirect:
    """An editable install may use a finder of its own, which `sys.path` does not steer."""

    def __init__(self, checkout: Checkout) -> None:
        self._checkout = checkout

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        others = (finder for finder in sys.meta_path if finder is not self)
        spec = next(filter(None, (each.find_spec(name, path, target) for each in others)), None)
        if spec is None or name.partition(".")[0] == "ageval":
            return spec
        if not spec.has_location or spec.origin is None:
            return spec
        twin = _twin(self._checkout, spec.origin)
        if Path(twin).resolve() == Path(spec.origin).resolve():
            return spec
        if not Path(twin).is_file():
            raise ModuleNotFoundError(f"No module named {name!r} at this ref", name=name)
        return spec_from_file_location(name, twin)
