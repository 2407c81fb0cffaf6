"""Letting a node invoke a graph with `durability="sync"`, though its attempt keeps no checkpoints.

LangGraph then waits for a checkpoint that it never began, and raises. The server always has a
checkpointer, but one for every attempt would be slow, and refuse a state that it cannot store.
"""

from functools import wraps
from typing import Any

from langgraph.pregel import Pregel

from ageval.core.compat import parent_has_no_checkpointer
from ageval.instrument.following import recording


def _with_nothing_to_wait_for(stream: Any) -> Any:
    @wraps(stream)
    def method(graph: Any, /, *args: Any, **options: Any) -> Any:
        if options.get("durability") and recording.get() and graph.checkpointer is not False:
            config = args[1] if len(args) > 1 else options.get("config")
            if parent_has_no_checkpointer(config):
                options["durability"] = None
        return stream(graph, *args, **options)

    return method


def allow_durability() -> None:
    """Called once. Outside an attempt, it changes nothing."""
    for name in ("stream", "astream"):
        setattr(Pregel, name, _with_nothing_to_wait_for(getattr(Pregel, name)))
