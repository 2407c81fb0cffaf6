"""The commands that a target starts, and the files that each one names or imports."""

import os
import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass
from functools import cache
from itertools import pairwise
from pathlib import Path
from typing import Any

from ageval.calls.recording.source import files_of_module, source_of
from ageval.references import is_users_file
from ageval.values import as_list

_started: ContextVar[set["Command"] | None] = ContextVar("ageval_commands", default=None)
_WORD = re.compile(r"""[^\s"'=;&|<>():]+""")


@dataclass(frozen=True)
class Command:
    """A program's arguments, and the folder that it starts in."""

    arguments: tuple[str, ...]
    folder: Path

    def files(self) -> list[Path]:
        """Those that it names. A Python file adds those that it imports, or names in a string."""
        words = [word for each in self.arguments for word in (each, *_WORD.findall(each))]
        homes = [self.folder, self.folder / "src"]
        found = list(_files_named(words, self.folder))
        for flag, module in pairwise(words):
            for home in homes if flag == "-m" and module != flag else ():
                found += files_of_module(f"{module}.__main__", home)
        homes += [file.parent for file in found]
        for file in found:  # it grows as it is read
            if file.suffix == ".py" and (source := source_of(str(file))):
                texts = source.whole.words
                named = (*_files_named(texts, self.folder), *_files_named(texts, file.parent))
                found += {*source.whole.imports(homes), *named}.difference(found)
        return found


def _files_named(words: Any, folder: Path) -> Iterator[Path]:
    for word in words:
        path = os.path.normpath(folder / word)
        # Unlike `Path`'s, this one takes any text.
        if os.path.isfile(path) and is_users_file(path):  # noqa: PTH113
            yield Path(path)


@contextmanager
def noting_commands(commands: set[Command]) -> Iterator[None]:
    """Add those that are started in this block."""
    _listen()
    token = _started.set(commands)
    try:
        yield
    finally:
        _started.reset(token)


@cache
def _listen() -> None:
    def hook(event: str, given: tuple[Any, ...]) -> None:
        if event in ("subprocess.Popen", "os.system") and (found := _started.get()) is not None:
            arguments, folder = (given[0], None) if event == "os.system" else given[1:3]
            with suppress(TypeError, OSError):  # its own call will raise that
                words = tuple(map(os.fsdecode, as_list(arguments)))
                found.add(Command(words, Path(os.fsdecode(folder or ".")).absolute()))

    sys.addaudithook(hook)
