"""A baseline with git's conflict markers in it: its two parents, and what does worse than they."""

from ageval.analysis.run import Run

MARKERS = ("<<<<<<<", "|||||||", "=======", ">>>>>>>")
_AFTER = {b"<<<<<<<": (0,), b"|||||||": (), b"=======": (1,), b">>>>>>>": (0, 1)}


def parents_in(data: bytes) -> tuple[bytes, bytes] | None:
    """Ours and theirs, each with all that merged cleanly. None where there is no conflict."""
    parents: tuple[list[bytes], list[bytes]] = [], []
    sides: tuple[int, ...] = (0, 1)
    lines = data.removeprefix(b"\xef\xbb\xbf").splitlines(keepends=True)
    if not any(line[:7] in _AFTER for line in lines):
        return None
    for line in lines:
        sides = _AFTER.get(line[:7], sides)
        for side in sides if line[:7] not in _AFTER else ():
            parents[side].append(line)
    return b"".join(parents[0]), b"".join(parents[1])


def worse_than(parents: list[Run], baseline: Run) -> list[str]:
    """The cases that do not pass, though they do on one of the parents."""
    passing = ({*each.cases} - {*each.summary.not_passing} for each in parents)
    return sorted(set().union(*passing) & baseline.summary.not_passing.keys())
