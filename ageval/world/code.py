"""The files of a world's code: those of a fixture, a simulated user, or that user's model."""

from collections.abc import Collection, Iterable, Mapping
from pathlib import Path
from uuid import uuid4

from ageval.syntax.definitions import file_of


def sources_of(texts: Iterable[str], root: Path) -> dict[str, bytes]:
    """Those files as they are today, by their paths from the root."""
    files = filter(None, (file_of(text, root) for text in texts))
    inside = (file for file in files if file.resolve().is_relative_to(root.resolve()))
    return {str(file.resolve().relative_to(root.resolve())): file.read_bytes() for file in inside}


def bring_up_to_date(sources: Mapping[str, bytes], root: Path, loaded: Collection[Path]) -> None:
    """Put today's files in a commit's copy, but for those that the target itself is made of."""
    its_own = {file.resolve() for file in loaded}
    for name, text in sources.items():
        file = root / name
        if file.resolve() not in its_own and not (file.is_file() and file.read_bytes() == text):
            file.parent.mkdir(parents=True, exist_ok=True)
            draft = file.with_name(uuid4().hex)  # another worker may be reading it
            draft.write_bytes(text)
            draft.replace(file)
