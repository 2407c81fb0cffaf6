"""This module checks whether the installed packages are those that a commit declares."""

from collections.abc import Collection, Iterator
from contextlib import suppress
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path

from packaging.requirements import InvalidRequirement, Requirement
from packaging.version import InvalidVersion

from ageval.core.errors import AgevalError
from ageval.core.settings import read_toml

_LOCK_FILES = ("uv.lock", "poetry.lock", "pdm.lock")


def unmet_requirements(declared: Collection[str], today: Collection[str]) -> Iterator[str]:
    """Yield the requirements of a commit that the installed packages do not meet.

    One that is not installed, or that cannot be checked, counts only if the project has since
    changed it. Otherwise both versions do without it alike.
    """
    for text in declared:
        is_met = _is_met(text)
        if is_met is False or (is_met is None and text not in today):
            yield text


def unmet_pins(root: Path, working_root: Path) -> Iterator[str]:
    """Yield each version that a commit locks, today's project does not, and is not installed."""
    locked_today = _locked_versions(working_root)
    for name, versions in _locked_versions(root).items():
        if versions == locked_today.get(name):
            continue
        installed = _installed_version(name)
        if installed is not None and installed not in versions:
            yield f"{name}=={max(versions)}"


def _is_met(text: str) -> bool | None:
    """Return whether a requirement is met, or None if that cannot be told."""
    try:
        requirement = Requirement(text)
        if requirement.marker and not requirement.marker.evaluate():
            return True
        installed = _installed_version(requirement.name)
        if requirement.url or installed is None:
            return None
        return requirement.specifier.contains(installed, prereleases=True)
    except (InvalidRequirement, InvalidVersion):
        return None


def _installed_version(name: str) -> str | None:
    try:
        return version(name)
    except PackageNotFoundError:
        return None


def _locked_versions(root: Path) -> dict[str, set[str]]:
    """Return the versions of each package. A lock file may hold one for each platform."""
    versions: dict[str, set[str]] = {}
    for name in _LOCK_FILES:
        if not (root / name).is_file():
            continue
        with suppress(AgevalError):  # it may be unreadable, as in the middle of a merge
            for package in read_toml(root / name).get("package", ()):
                source = package.get("source", ())
                is_projects_own = "editable" in source or "virtual" in source
                if "version" in package and not is_projects_own:
                    versions.setdefault(package["name"], set()).add(package["version"])
    return versions
