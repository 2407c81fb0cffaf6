"""Noticing where a side at a commit was not that commit, or not whole."""

import filecmp
import json
import os
import stat
import threading
from collections.abc import Collection, Iterator
from contextlib import suppress
from pathlib import Path

from ageval.core.diagnostics import Diagnostic, doubt
from ageval.core.errors import AgevalError
from ageval.targets.checkout.checkout import Checkout
from ageval.targets.checkout.mirror import NOTES, Mirror


def enter(checkout: Checkout) -> None:
    """Keep this process to the copy from now on, and move to the same folder there."""
    Mirror(checkout.site).enter()
    here = checkout.twin_of(Path.cwd())
    here.mkdir(parents=True, exist_ok=True)
    os.chdir(here)


def require_version(checkout: Checkout, text: str, sources: Collection[Path]) -> None:
    """A target that owes nothing to the copy would be compared with itself."""
    if not any(file.resolve().is_relative_to(checkout.copy) for file in sources):
        raise AgevalError(
            f"{text} is loaded from outside the repository, or from a file that git ignores, so "
            "it has no version at this ref. Commit it, and name it by a relative path."
        )


def _held_open() -> Iterator[Path]:
    """Yield the files that this process has open for reading, on Linux.

    A vector store opens its files in native code, which raises no audit event, and keeps them open.
    """
    for link in Path("/proc/self/fd").glob("*"):
        with suppress(OSError):  # it has been closed since
            if int(link.name) > 2 and link.lstat().st_mode & stat.S_IRUSR:
                yield link.readlink()


class Notes:
    """What the processes of a side have noted in its mirror."""

    def __init__(self, checkout: Checkout) -> None:
        self._checkout, self._read = checkout, 0
        self._held: set[Path] = set()
        self._lock = threading.Lock()

    def take(self) -> tuple[list[Diagnostic], list[str]]:
        """Since the last call: doubts, and the paths of which the copy had no version of its own.

        Those are the untracked ones that it went without, and the newer ignored ones that it read.
        """
        checkout, doubts, lacked = self._checkout, [], []
        at = f"The side at commit {checkout.commit[:12]}"
        for kind, subject in self._new():
            is_program = kind in ("escaped", "too_large")
            name = subject if is_program else os.path.relpath(subject, checkout.original)
            is_untracked = kind == "lacked" and checkout.lacks(Path(subject))
            if is_untracked or (kind == "reached" and checkout.is_newer(Path(subject))):
                lacked.append(name)
            elif kind == "reached" and self._differs(Path(subject)):
                doubts.append(
                    doubt(
                        "read_working_tree",
                        f"{at} read {name} from the working tree, where it differs. Name that "
                        "file by a relative path, or compare with a baseline.",
                    )
                )
            elif kind == "escaped":
                doubts.append(
                    doubt(
                        "isolated_command",
                        f"{at} ran `{name}`, which ignores PYTHONPATH and so may have imported the "
                        "working tree. Leave out -I and -E, or compare with a baseline.",
                    )
                )
            elif kind == "barred":
                doubts.append(
                    doubt(
                        "mix_wrote_working_tree",
                        f"A mix was kept from changing {name} in the working tree. Name that file "
                        "by a relative path, and do not resolve it.",
                    )
                )
            elif kind == "too_large":
                doubts.append(
                    doubt(
                        "mix_too_large",
                        f"A mix was kept from running {name}, which could change files that git "
                        "ignores and that are too large to copy. Move those out of the repository.",
                    )
                )
        held = set(_held_open()) - self._held if checkout.ignored else set()
        self._held |= held
        newer = (path for path in held if checkout.is_newer(path))
        return doubts, lacked + [os.path.relpath(path, checkout.original) for path in newer]

    def _new(self) -> Iterator[list[str]]:
        if not (path := self._checkout.site / NOTES).exists():
            return iter(())
        with self._lock, path.open("rb") as notes:
            notes.seek(self._read)
            lines = [line for line in notes if line.endswith(b"\n")]
            self._read += sum(map(len, lines))
        return map(json.loads, lines)

    def _differs(self, path: Path) -> bool:
        """What neither version tracks belongs to both."""
        if self._checkout.is_ignored(path):
            return False
        twin = self._checkout.twin_of(path)
        if path.is_dir() and twin.is_dir():
            names = {each.name for each in path.iterdir()} ^ {each.name for each in twin.iterdir()}
            return any(self._differs(path / name) for name in names - {"__pycache__"})
        if path.is_file() and twin.is_file():
            return not filecmp.cmp(path, twin, shallow=False)
        return twin.exists() or (path.exists() and not self._checkout.lacks(path))
