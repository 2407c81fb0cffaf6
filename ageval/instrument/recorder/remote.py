"""Noticing that an attempt calls a `RemoteGraph`, whose nodes and tools run out of sight."""

from functools import cache, wraps
from typing import Any

from ageval.instrument.clients.imports import when_imported
from ageval.instrument.recorder.handler import recording


@cache
def watch_remote_graphs() -> None:
    """From now on, the recorder hears the name of each one that is called, wherever it is kept."""
    when_imported({"langgraph.pregel.remote": _patch})


def _patch(module: Any) -> None:
    for name in ("stream", "astream"):  # `invoke` and `ainvoke` call these
        setattr(module.RemoteGraph, name, _noted(getattr(module.RemoteGraph, name)))


def _noted(stream: Any) -> Any:
    @wraps(stream)
    def method(graph: Any, /, *args: Any, **kwargs: Any) -> Any:
        if recorder := recording.get():
            recorder.remote_graphs.add(graph.name)
        return stream(graph, *args, **kwargs)

    return method
