"""Keeping a process, and the processes that it starts, to a commit's copy of the repository.

A child may be any Python, so this file uses only the standard library. It is copied beside the
copy, where children import it as `sitecustomize`.
"""

from __future__ import annotations

import json
import os
import re
import shlex
import subprocess
import sys
from functools import wraps
from importlib.machinery import ModuleSpec, PathFinder
from importlib.util import module_from_spec, spec_from_file_location
from pathlib import Path
from typing import Any

SETTINGS, NOTES = "mirror.json", "notes.jsonl"
_READS = frozenset({"open", "os.listdir", "os.scandir", "sqlite3.connect"})
_INSTALLED = re.compile(r"(site|dist)-packages")
_OF_THE_MACHINE = ("HOME", "TMPDIR", "OLDPWD")


class Mirror:
    """The way from the working tree to the copy. Where a process strays, it leaves a note.

    `reached`: it read this in the working tree. `lacked`: it looked for this in the copy, and only
    the working tree has it. `escaped`: it started this program, which ignores the mirror.
    """

    def __init__(self, site: Path) -> None:
        self._site = site
        self.original, self.copy = map(Path, json.loads((site / SETTINGS).read_text()))
        self._noted: set[tuple[str, str]] = set()

    def twin(self, path: str) -> str:
        """Where a path of the working tree is in the copy. An installed package has no twin."""
        real = Path(os.path.realpath(path))
        if _INSTALLED.search(path) or not self._is_original(real):
            return path
        twin = self.copy / real.relative_to(self.original)
        return path if twin.resolve() == real else str(twin)  # what git ignores is shared

    def _is_original(self, real: Path) -> bool:
        return real.is_relative_to(self.original) and not real.is_relative_to(self._site.parent)

    def moved(self, text: str) -> str:
        """A variable's value or a command, with each absolute path that has a twin changed."""

        def move(match: re.Match[str]) -> str:
            return twin if os.path.lexists(twin := self.twin(match[0])) else match[0]

        whole = self.twin(text) if os.path.isabs(text) and os.path.lexists(text) else text  # noqa: PTH117
        if whole != text and os.path.lexists(whole):
            return whole
        return re.sub(rf"{re.escape(str(self.original))}[^\s\"'{os.pathsep}]*", move, text)

    def variables(self, given: Any) -> dict[str, str]:
        named = {os.fsdecode(name): os.fsdecode(value) for name, value in given.items()}
        return {k: v if k in _OF_THE_MACHINE else self.moved(v) for k, v in named.items()}

    def enter(self) -> None:
        """For the rest of this process."""
        folders = [each for each in sys.path if Path(each).is_dir() and each != str(self._site)]
        sys.path[:] = [self.twin(each or ".") if each in folders else each for each in sys.path]
        os.environ.update(self._for_a_child(os.environ))
        sys.meta_path.insert(0, self)
        sys.addaudithook(self._audit)
        self._steer_children()

    def _for_a_child(self, given: Any) -> dict[str, str]:
        variables = self.variables(given)
        path = filter(None, variables.get("PYTHONPATH", "").split(os.pathsep))
        variables["PYTHONPATH"] = os.pathsep.join(dict.fromkeys([str(self._site), *path]))
        # `uv run` would install the copy into the environment that both versions share.
        return {**variables, "UV_NO_SYNC": "1"}

    def _steer_children(self) -> None:
        """An MCP client, for one, gives its server an environment of its own choosing."""
        start = subprocess.Popen.__init__

        @wraps(start)
        def steered(process: Any, args: Any, *rest: Any, **options: Any) -> None:
            if self._is_ours("open"):
                return start(process, args, *rest, **options)
            is_text = isinstance(args, (str, bytes, os.PathLike))
            words = [self.moved(os.fsdecode(each)) for each in ([args] if is_text else args)]
            if options.get("env") is not None:
                options["env"] = self._for_a_child(options["env"])
            if options.get("cwd"):
                options["cwd"] = self.moved(os.fsdecode(options["cwd"]))
            if words and "python" in Path(words[0]).name and {"-I", "-E"} & set(words[1:3]):
                self._note("escaped", shlex.join(words))
            return start(process, words[0] if is_text else words, *rest, **options)

        subprocess.Popen.__init__ = steered  # type: ignore[method-assign, assignment]

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        """An editable install may use a finder of its own, which `sys.path` does not steer."""
        if name.partition(".")[0] == "ageval":
            return None
        path = path and [self.twin(each) for each in path]
        later = sys.meta_path[sys.meta_path.index(self) + 1 :]
        found = (each.find_spec(name, path, target) for each in later if hasattr(each, "find_spec"))
        spec = next(filter(None, found), None)
        if not (spec and spec.has_location and spec.origin):
            return spec
        if (twin := self.twin(spec.origin)) == spec.origin:
            return spec
        if not Path(twin).is_file():
            raise ModuleNotFoundError(f"No module named {name!r} at this ref", name=name)
        return spec_from_file_location(name, twin)

    def _audit(self, event: str, arguments: tuple[Any, ...]) -> None:
        if event not in _READS or not isinstance(arguments[0], (str, bytes, os.PathLike)):
            return
        given = re.sub(r"^file:(.*?)(\?.*)?$", r"\1", os.fsdecode(arguments[0]))
        is_write = event == "open" and arguments[2] & os.O_WRONLY
        if is_write or "\0" in given or _INSTALLED.search(given) or self._is_ours(event):
            return
        real, mirrored = Path(os.path.realpath(given)), self._site.with_name("tree")
        if self._is_original(real):
            self._note("reached", str(real))
        elif real.is_relative_to(mirrored) and not real.exists():
            original = Path(self.original.anchor) / real.relative_to(mirrored)
            if original.exists():
                self._note("lacked", str(original))

    def _is_ours(self, event: str) -> bool:
        """Whether the importer is only searching, or ageval is comparing the two."""
        frame = sys._getframe(1).f_back
        while frame and frame.f_globals.get("__name__", "").split(".")[0] in _STANDARD:
            if event != "open" and "importlib" in frame.f_code.co_filename:
                return True
            frame = frame.f_back
        return frame is not None and frame.f_globals.get("__name__", "").startswith(_OWN_READERS)

    def _note(self, kind: str, subject: str) -> None:
        if (kind, subject) not in self._noted:
            self._noted.add((kind, subject))
            with (self._site / NOTES).open("a") as notes:
                notes.write(json.dumps([kind, subject]) + "\n")


_STANDARD = getattr(sys, "stdlib_module_names", {"importlib", "_frozen_importlib_external"})
_OWN_READERS = ("ageval.git", "ageval.trees", "ageval.opened_files", "ageval.targets.spec")


def _customize() -> None:
    """Enter the mirror, and then run the `sitecustomize` that this file hides."""
    site = Path(__file__).parent
    Mirror(site).enter()
    spec = PathFinder.find_spec(__name__, [each for each in sys.path if each != str(site)])
    if spec and spec.loader:
        spec.loader.exec_module(module_from_spec(spec))


if __name__ == "sitecustomize":
    _customize()
