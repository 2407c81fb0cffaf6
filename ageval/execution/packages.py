"""The installed packages that a target has imported, with their versions.

`importlib.metadata.packages_distributions` would say much the same, but it parses every file of
every package, which can take seconds. This searches the same files for only what it needs.
"""

import os
import re
import sys
from collections.abc import Iterable, Iterator, Set
from dataclasses import dataclass
from functools import cache, cached_property, lru_cache
from importlib import metadata
from pathlib import Path
from types import FunctionType, ModuleType

from ageval.core.text import package_name

_OWN_NAME = "ageval-diff"
_TOP_LEVEL_MODULE = re.compile(rb"\n(\w+)\.py,")
_REQUIREMENT = re.compile(rb"\nRequires-Dist: *([\w.-]+)(.*)")


@dataclass
class _Distribution:
    """An installed package, as its `.dist-info` folder describes it."""

    folder: Path
    version: str

    @cached_property
    def modules(self) -> frozenset[str]:
        """The names by which it is imported. Some packages share their first part."""
        record = self._read("RECORD")  # each line begins with the path of a file
        paths = [part.rpartition(b"\n")[2] for part in record.split(b"/__init__.py,")[:-1]]
        paths += _TOP_LEVEL_MODULE.findall(record)
        return frozenset(path.decode().replace("/", ".") for path in paths)

    @cached_property
    def requirements(self) -> list[tuple[str, bool]]:
        """The packages that it names, each with whether only one of its extras needs it."""
        lines = _REQUIREMENT.findall(self._read("METADATA"))
        return [(package_name(name.decode()), b"extra" in rest) for name, rest in lines]

    def _read(self, name: str) -> bytes:
        try:
            return b"\n" + (self.folder / name).read_bytes()
        except OSError:
            return b""


class ImportedPackages:
    """Finds the packages that a target uses, as it goes on importing them.

    Every process has loaded more: a child has ageval's imports, and a notebook its kernel's. So the
    target's are what the project's modules refer to, what was imported on top of the process's own,
    and the loaded requirements of those. Outside a child, the target's modules were imported before
    it was opened, so an optional requirement that is loaded counts too.
    """

    def __init__(self, owns_process: bool) -> None:
        self._owns_process = owns_process
        self._loaded_before = _modules_of_bare_child() if owns_process else set(sys.modules)
        self._module_count = 0

    def take_if_changed(self) -> dict[str, str]:
        """Return the versions by name, or nothing if there was no import since the last call."""
        if len(sys.modules) == self._module_count:
            return {}
        modules = sys.modules.copy()
        self._module_count = len(modules)
        used = modules.keys() - self._loaded_before
        candidates = [modules[name] for name in (used if self._owns_process else modules)]
        used.update(_modules_named_by_project(candidates))
        loaded = _loaded_distributions(modules.keys())
        pending = [name for name in loaded if not used.isdisjoint(loaded[name].modules)]
        versions = {}
        while pending:
            name = pending.pop()
            if name in loaded and name not in versions:
                versions[name] = loaded[name].version
                for required, is_optional in loaded[name].requirements:
                    if not (is_optional and self._owns_process):
                        pending.append(required)
        return dict(sorted(versions.items()))


@cache
def langgraph_version() -> str:
    return metadata.version("langgraph")


def read_installed_packages() -> None:
    """Fill this module's caches, so that each child of a launcher need not read the same files."""
    _modules_of_bare_child()
    for distribution in _loaded_distributions(sys.modules.keys()).values():
        _ = distribution.requirements


@cache
def _modules_of_bare_child() -> frozenset[str]:
    """Return the modules at the first call, which comes before any import for a target."""
    return frozenset(sys.modules)


def _loaded_distributions(modules: Set[str]) -> dict[str, _Distribution]:
    return {
        name: distribution
        for name, distribution in _installed().items()
        if not modules.isdisjoint(distribution.modules) and name != _OWN_NAME
    }


def _modules_named_by_project(modules: Iterable[object]) -> Iterator[str]:
    """Yield the modules, with their parents, that the globals of the project's own come from."""
    for module in modules:
        if type(module) is not ModuleType or not _is_of_project(module):
            continue
        for value in list(vars(module).values()):
            # Only these types are asked, since any other object may run code to answer.
            name = ""
            if type(value) is ModuleType:
                name = value.__name__
            elif issubclass(type(value), type | FunctionType):
                name = str(value.__module__)
            while name:
                yield name
                name = name.rpartition(".")[0]


def _is_of_project(module: ModuleType) -> bool:
    names = vars(module)
    package = str(names.get("__name__")).partition(".")[0]
    is_library = package in sys.stdlib_module_names or "-packages" in str(names.get("__file__"))
    return package != "ageval" and not is_library


def _installed() -> dict[str, _Distribution]:
    distributions: dict[str, _Distribution] = {}
    for folder in reversed(sys.path):  # an earlier folder hides a later one
        try:
            distributions |= _installed_in(folder, Path(folder).stat().st_mtime_ns)
        except OSError:  # it is missing, or is a zip file
            continue
    return distributions


@lru_cache(maxsize=32)
def _installed_in(folder: str, modified: int) -> dict[str, _Distribution]:
    """Return a folder's packages by name. `modified` makes a later install miss the cache."""
    distributions = {}
    for entry in os.listdir(folder or "."):  # noqa: PTH208
        if entry.endswith(".dist-info"):
            name, _, version = entry.removesuffix(".dist-info").rpartition("-")
            distributions[package_name(name)] = _Distribution(Path(folder, entry), version)
    return distributions
