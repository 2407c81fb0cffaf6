"""A variant: one version of a target."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ageval.core.errors import AgevalError
from ageval.core.git import branch_of, resolve, split_ref
from ageval.core.relative_paths import relative_path
from ageval.targets.checkout.files import FileOverrides


@dataclass(frozen=True)
class Variant:
    """What to load, and from which files. It pickles, unless its target is an object."""

    label: str  # as the user would type it
    target: Any  # a name, `file.py:name`, or the object itself
    commit: str | None = None  # None: the working tree
    overrides: FileOverrides | None = None  # what makes it a mix, and not the commit itself
    branch: str | None = None  # the one that its ref names

    @classmethod
    def from_target(cls, target: Any, root: Path) -> "Variant":
        """Return the variant of `TARGET`, `TARGET@REF` or an object, in the project at `root`."""
        if not isinstance(target, str):
            label = getattr(target, "__name__", None) or getattr(target, "name", None)
            return cls(str(label or type(target).__name__), target)
        name, ref = split_ref(target)
        if ref is None:
            return cls(target, name)
        return cls(
            target, _with_relative_path(name), resolve(ref, root), branch=branch_of(ref, root)
        )

    @property
    def is_named(self) -> bool:
        """Whether it is given as text, so that another process can load it."""
        return isinstance(self.target, str)


def _with_relative_path(text: str) -> str:
    """Make a target's path relative, or it would lead from a commit's copy to the working tree."""
    file, separator, name = text.partition(".py:")
    if not (separator and Path(file).is_absolute()):
        return text
    path = relative_path(Path(file).resolve())
    if Path(path).is_absolute():
        raise AgevalError(
            f"{file}.py is on another drive than the project, so it has no version at a ref. "
            "Run ageval in that file's repository."
        )
    return path + separator + name
