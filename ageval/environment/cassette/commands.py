"""The commands that a target starts, and the files that each one names or imports."""

import os
import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from importlib.metadata import entry_points
from itertools import pairwise
from pathlib import Path
from typing import Any

from ageval.core.references import is_users_file
from ageval.core.syntax import module_files, parse_source_file
from ageval.core.values import as_list

STARTS = ("subprocess.Popen", "os.system")
_WORD = re.compile(r"""[^\s"'=;&|<>():`,]+""")
_MOVES = ("cd", "--directory", "--cwd", "--prefix")  # each is followed by a folder to run in
_SCRIPTS = (".js", ".mjs", ".cjs", ".ts", ".mts", ".sh")


@dataclass(frozen=True)
class Command:
    """A program's arguments, and the folder that it starts in."""

    arguments: tuple[str, ...]
    folder: Path

    def files(self) -> list[Path]:
        """Those that it names, and those that they import or name in a string."""
        words = [word for each in self.arguments for word in (each, *_WORD.findall(each))]
        moved = (self.folder / name for flag, name in pairwise(words) if flag in _MOVES)
        folders = [self.folder, *moved]
        homes = [home for folder in folders for home in (folder, folder / "src")]
        found = [file for folder in folders for file in files_named(words, folder)]
        for module in _modules_run(words):
            found += [file for home in homes for file in module_files(module, home)]
        homes += [file.parent for file in found]
        for file in found:  # it grows as it is read
            found += set(_used_by(file, folders[-1], homes)).difference(found)
        return found


def _modules_run(words: list[str]) -> Iterator[str]:
    yield from (f"{name}.__main__" for flag, name in pairwise(words) if flag == "-m" != name)
    yield from filter(None, (_scripts().get(Path(word).name) for word in words))


@cache
def _scripts() -> dict[str, str]:
    """The module behind each command that an installed package brings, as the project may."""
    return {each.name: each.module for each in entry_points(group="console_scripts")}


def _used_by(file: Path, folder: Path, homes: list[Path]) -> Iterator[Path]:
    if file.suffix == ".py" and (source := parse_source_file(str(file))):
        yield from source.whole.imports(homes)
        texts = list(source.whole.words)
    elif file.suffix in _SCRIPTS:
        names = _WORD.findall(file.read_text("utf-8", "replace"))
        stems = {name.removesuffix(".js") for name in names if name.startswith(".")}
        modules = (f"{stem}{index}" for stem in stems for index in ("", "/index"))
        texts = [*set(names), *(module + suffix for module in modules for suffix in _SCRIPTS)]
    else:
        return
    yield from (*files_named(texts, folder), *files_named(texts, file.parent))


def files_named(words: Any, folder: Path) -> Iterator[Path]:
    """The project's files that any of the words is the path of."""
    for word in words:
        path = os.path.normpath(folder / word)
        # Unlike `Path`'s, this one takes any text.
        if os.path.isfile(path) and is_users_file(path):  # noqa: PTH113
            yield Path(path)


def command_in(event: str, arguments: tuple[Any, ...]) -> Command | None:
    """Return the command that one of the `STARTS` among Python's audit events announces."""
    words, folder = (arguments[0], None) if event == "os.system" else arguments[1:3]
    try:
        decoded = tuple(map(os.fsdecode, as_list(words)))
        return Command(decoded, Path(os.fsdecode(folder or ".")).absolute())
    except (TypeError, OSError):  # its own call will raise that
        return None
