"""The versions of the installed packages that a tool uses."""

import sys
from importlib import metadata
from importlib.machinery import PathFinder
from pathlib import Path

from ageval.core.file_stamps import ABSENT, file_digest
from ageval.core.references import is_users_file
from ageval.core.values import digest

# These carry every call, and a replay runs them. So it can test an upgrade of them.
_FRAMEWORK = {"langchain", "langchain_core", "langgraph", "pydantic", "typing_extensions"}


def is_package(name: str) -> bool:
    """Return whether a top-level module is an installed one, whose version a tool depends on."""
    if name in _FRAMEWORK or name in sys.stdlib_module_names:
        return False
    location = _location_of(name)
    return location is not None and not is_users_file(str(location))


def version_of(name: str) -> str:
    """Return a package's version, or a digest of its code if no distribution lists it."""
    if (location := _location_of(name)) is None:
        return ABSENT
    versions = {
        each.version.partition("+")[0]  # a local part names a build, as in 2.1+cpu
        for each in metadata.distributions(path=[str(location.parent)])
        if _lists(each.read_text("RECORD") or "", location.name)
    }
    files = sorted(location.rglob("*.py")) if location.is_dir() else [location]
    return " ".join(sorted(versions)) or digest([file_digest(file) for file in files])


def _lists(record: str, entry: str) -> bool:
    return f"\n{entry}/" in f"\n{record}" or f"\n{entry}," in f"\n{record}"


def _location_of(name: str) -> Path | None:
    spec = PathFinder.find_spec(name)
    if spec is None:
        return None
    location = next(iter(spec.submodule_search_locations or ()), spec.origin)
    return Path(location) if location else None
