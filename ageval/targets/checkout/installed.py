"""Packages of the repository that were installed as copies, and so are the same in any version."""

import filecmp
import json
import os
import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from importlib.metadata import PathDistribution
from pathlib import Path
from urllib.parse import urlsplit
from urllib.request import url2pathname

from ageval.core.diagnostics import Diagnostic, doubt
from ageval.instrument.opened_files import top_of


@dataclass(frozen=True)
class StaleCopy:
    """An installed package that differs from its source in the version under test."""

    package: Path  # its folder or module, among the installed ones
    source: str  # the folder that it was installed from
    file: str  # one that differs

    @property
    def is_imported(self) -> bool:
        file = getattr(sys.modules.get(self.package.stem), "__file__", None)
        places = getattr(sys.modules.get(self.package.stem), "__path__", None) or [file]
        return str(self.package) in places

    @property
    def doubt(self) -> Diagnostic:
        return doubt(
            "stale_install",
            f"A side imported the installed copy of {self.package.stem}, whose {self.file} is not "
            f"that of its own version. Install it in editable mode: pip install -e {self.source}",
        )


def stale_copies(root: Path, twin_of: Callable[[Path], Path]) -> Iterator[StaleCopy]:
    """`twin_of` says where a path of the working tree is in the version under test."""
    top = top_of(root)
    for note in (each for path in sys.path for each in Path(path).glob("*-info/direct_url.json")):
        origin = json.loads(note.read_bytes())
        source = Path(url2pathname(urlsplit(origin["url"]).path)).resolve()
        is_copy = "dir_info" in origin and not origin["dir_info"].get("editable")
        if is_copy and source.is_relative_to(top):
            for package, file in _differing(note.parent, source, twin_of).items():
                yield StaleCopy(package, os.path.join(".", os.path.relpath(source, root)), file)  # noqa: PTH118


def _differing(info: Path, source: Path, twin_of: Callable[[Path], Path]) -> dict[Path, str]:
    """A file that neither tree has was made by the build."""
    found = {}
    for file in PathDistribution(info).files or ():
        installed = info.parent / file
        if (
            "__pycache__" in file.parts
            or file.parts[0] in ("..", "ageval")
            or not installed.exists()
        ):
            continue
        for own in (source / file, source / "src" / file):
            twin = twin_of(own)
            if not filecmp.cmp(installed, twin, shallow=False) if twin.is_file() else own.is_file():
                found[info.parent / file.parts[0]] = file.as_posix()
    return found
