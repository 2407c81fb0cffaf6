"""What an attempt's world was built from, beyond all that its case's fingerprint covers."""

import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import cache, partial
from pathlib import Path
from typing import Any

from ageval.core.cases import Case
from ageval.core.file_stamps import file_digest
from ageval.core.references import UserFunction
from ageval.core.syntax import digest_definition, find_source_file, parse_source_file
from ageval.core.values import digest, to_plain
from ageval.environment.plan import World
from ageval.instrument.following import collecting
from ageval.instrument.opened_files import OpenedFiles


@contextmanager
def noting_reads(names: set[str]) -> Iterator[None]:
    """Add the names of the project's files that this block reads."""
    token = collecting.set(names)
    try:
        yield
    finally:
        collecting.reset(token)


class Seeds:
    """The digests of what makes a world. A case counts as edited where one differs."""

    def __init__(self, world: World, root: Path, files: OpenedFiles) -> None:
        self._world, self._root, self._files = world, root, files
        self._of_file = cache(lambda name: _digest_of_file(files.root / name))
        # A commit keeps its own version of a file that is also part of the target.
        self._of_code = cache(partial(digest_definition, root=root))

    def of_fixture(self, fixture: UserFunction, case: Case, read: Iterable[str]) -> dict[str, str]:
        """Its code, the data and modules that it read, and the `meta` that it takes."""
        own = find_source_file(fixture.text, self._root)
        names = set(read) - self._files.mutable - {own and self._files.name_of(own)}
        seeds = {name: self._of_file(name) for name in sorted(names)}
        seeds["the fixture"] = self._of_code(fixture.text)
        return seeds | ({"meta": digest(to_plain(case.meta))} if "meta" in fixture.wants else {})

    def without_the_targets(
        self, seeds: dict[str, str], text: str, given: Iterable[Any]
    ) -> dict[str, str]:
        """A fixture that hands over an object of another module imports the target's own code."""
        modules = (sys.modules.get(getattr(each, "__module__", "")) for each in given)
        files = filter(None, (getattr(module, "__file__", None) for module in modules))
        own = find_source_file(text, self._root)
        if {*map(self._files.name_of, files)} <= {None, own and self._files.name_of(own)}:
            return seeds
        return {name: each for name, each in seeds.items() if not name.endswith(".py")}

    def of_user(self, case: Case) -> dict[str, str]:
        """Its code, or the judge's model where that stands in for one of its own."""
        if text := (case.user or {}).get("python"):
            return {"the user": self._of_code(text)}
        return {"the user": self._world.understudy} if case.user and self._world.understudy else {}


def _digest_of_file(path: Path) -> str:
    source = parse_source_file(str(path)) if path.suffix == ".py" else None
    return source.whole.digest if source else file_digest(path)
