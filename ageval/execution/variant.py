"""A variant: one version of a target."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ageval.core.git import resolve, split_ref
from ageval.targets.checkout.files import FileOverrides


@dataclass(frozen=True)
class Variant:
    """What to load, and from which files. It pickles, unless its target is an object."""

    label: str  # as the user would type it
    target: Any  # a name, `file.py:name`, or the object itself
    commit: str | None = None  # None: the working tree
    overrides: FileOverrides | None = None  # what makes it a mix, and not the commit itself

    @classmethod
    def from_target(cls, given: Any, root: Path) -> "Variant":
        """From `TARGET`, `TARGET@REF` or an object, in the project at `root`."""
        if not isinstance(given, str):
            name = getattr(given, "__name__", None) or getattr(given, "name", None)
            return cls(str(name or type(given).__name__), given)
        target, ref = split_ref(given)
        if ref is None:
            return cls(given, target)
        return cls(given, _relative(target), resolve(ref, root))

    @property
    def is_named(self) -> bool:
        """Whether it is given as text, so that another process can load it."""
        return isinstance(self.target, str)


def _relative(text: str) -> str:
    """An absolute path would lead out of a commit's copy, back to the working tree."""
    file, separator, name = text.partition(".py:")
    if not (separator and Path(file).is_absolute()):
        return text
    return os.path.relpath(Path(file).resolve()) + separator + name
