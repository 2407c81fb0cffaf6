"""Whether the installed packages are those that a commit declares."""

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
    changed it: otherwise both versions do without it alike.
    """
    for text in declared:
        is_met = _is_met(text)
        if is_met is False or (is_met is None and text not in today):
            yield text


def unmet_pins(root: Path, working_root: Path) -> Iterator[str]:
    """Yield the versions that a commit locks and today's project does not, unless installed."""
    today = _locked(working_root)
    for name, versions in _locked(root).items():
        if versions != today.get(name) and _installed(name) not in (None, *versions):
            yield f"{name}=={max(versions)}"


def _is_met(text: str) -> bool | None:
    try:
        requirement = Requirement(text)
        if requirement.marker and not requirement.marker.evaluate():
            return True
        if requirement.url or (installed := _installed(requirement.name)) is None:
            return None
        return requirement.specifier.contains(installed, prereleases=True)
    except (InvalidRequirement, InvalidVersion):
        return None


def _installed(name: str) -> str | None:
    try:
        return version(name)
    except PackageNotFoundError:
        return None


def _locked(root: Path) -> dict[str, set[str]]:
    """Return the versions of each package. A lock file may hold one for each platform."""
    found: dict[str, set[str]] = {}
    for path in (root / name for name in _LOCK_FILES if (root / name).is_file()):
        with suppress(AgevalError):  # as in the middle of a merge
            for package in read_toml(path).get("package", ()):
                is_own = not {"editable", "virtual"}.isdisjoint(package.get("source", ()))
                if "version" in package and not is_own:
                    found.setdefault(package["name"], set()).add(package["version"])
    return found
