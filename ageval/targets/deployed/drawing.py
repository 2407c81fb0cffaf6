"""A graph's structure, from the server's drawing, in which subgraphs are dissolved."""

from collections.abc import Iterator
from typing import Any

from ageval.core.records import END, START, Edge, Structure


def structure_in(drawing: dict[str, Any]) -> Structure:
    names = (str(node["id"]).split(":") for node in drawing["nodes"])
    levels = (name[: depth + 1] for name in names for depth in range(len(name)))
    nodes = dict.fromkeys("/".join(each) for each in levels if each[-1] not in (START, END))
    plain: set[Edge] = set()
    chosen: set[Edge] = set()
    for edge in drawing["edges"]:
        own, *inner = _edges(str(edge["source"]).split(":"), str(edge["target"]).split(":"))
        (chosen if edge.get("conditional") else plain).add(own)
        plain.update(inner)
    open_routers = _open_routers(set(nodes), plain | chosen)
    plain, chosen = ({e for e in each if e[0] not in open_routers} for each in (plain, chosen))
    edges, conditional = tuple(sorted(plain | chosen)), tuple(sorted(chosen - plain))
    return Structure(tuple(nodes), edges, conditional, tuple(sorted(open_routers)))


def _open_routers(nodes: set[str], edges: set[Edge]) -> set[str]:
    """One that declares no targets is drawn as leading only to the end, and they as unreached."""
    if nodes <= {target for _, target in edges}:
        return set()
    leading_on = {source for source, target in edges if not target.endswith(END)}
    return {source for source, _ in edges} - leading_on


def _edges(source: list[str], target: list[str]) -> Iterator[Edge]:
    """The edge in the graph that holds both ends, then those that leave and enter subgraphs."""
    shared = 0
    while shared < min(len(source), len(target)) - 1 and source[shared] == target[shared]:
        shared += 1
    yield "/".join(source[: shared + 1]), "/".join(target[: shared + 1])
    for depth in range(shared + 1, len(source)):
        if source[depth] != END:
            yield "/".join(source[: depth + 1]), "/".join([*source[:depth], END])
    for depth in range(shared + 1, len(target)):
        if target[depth] != START:
            yield "/".join([*target[:depth], START]), "/".join(target[: depth + 1])
