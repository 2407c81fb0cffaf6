"""Changed paths, with the cases that changed in one way together, and shown at their fork."""

from collections import defaultdict
from collections.abc import Mapping
from difflib import SequenceMatcher

from ageval.analysis.diff import StructureChange
from ageval.core.records import NodePath
from ageval.reports import wording
from ageval.reports.view import Reroute

Swap = tuple[NodePath, NodePath]  # a stretch of the old path, and what stands in its place
_WHOLE = 80  # characters of a path that is short enough to show whole
_BEFORE, _AFTER = 1, 5  # nodes around a fork


def reroutes(changes: Mapping[str, Swap], structure: StructureChange) -> list[Reroute]:
    by_paths: dict[Swap, list[str]] = defaultdict(list)
    for case_id, paths in changes.items():
        by_paths[paths].append(case_id)
    alike: dict[tuple[str, object], list[Swap]] = defaultdict(list)
    for paths in sorted(by_paths, key=lambda each: (-len(by_paths[each]), each)):
        gist = _gist(_swaps(*paths), structure)
        alike[gist, gist or _shown(*paths)].append(paths)
    found = [
        Reroute(*_shown(*each[0]), sorted(c for paths in each for c in by_paths[paths]), gist)
        for (gist, _), each in alike.items()
    ]
    return sorted(found, key=lambda each: (-len(each.ids), each.old, each.new))


def _swaps(old: NodePath, new: NodePath) -> set[Swap]:
    steps = SequenceMatcher(None, old, new, autojunk=False).get_opcodes()
    return {(old[a:b], new[c:d]) for tag, a, b, c, d in steps if tag != "equal"}


def _gist(swaps: set[Swap], structure: StructureChange) -> str:
    """Empty unless nodes that came or went are all that differs."""
    gone, came = ({node for swap in swaps for node in swap[side]} for side in (0, 1))
    if not (gone <= set(structure.nodes_removed) and came <= set(structure.nodes_added)):
        return ""
    old, new = (wording.some(sorted(nodes), 3) for nodes in (gone, came))
    if gone and came:
        return f"{new} in place of {old}"
    return f"now through {new}" if came else f"no longer through {old}"


def _shown(old: NodePath, new: NodePath) -> tuple[str, str]:
    if max(len(wording.path(each)) for each in (old, new)) <= _WHOLE:
        return wording.path(old), wording.path(new)
    fork = next((at for at, (a, b) in enumerate(zip(old, new, strict=False)) if a != b), None)
    start = max(0, (min(len(old), len(new)) if fork is None else fork) - _BEFORE)
    stop = start + _BEFORE + _AFTER

    def part(path: NodePath) -> str:
        return wording.path(
            ["…"] * bool(start) + list(path[start:stop]) + ["…"] * bool(path[stop:])
        )

    return part(old), part(new)
