"""The earlier forms of the context and the patches, until their last callers have switched."""

from typing import Any, Generic, TypeVar

from ageval.instrument import context, patching
from ageval.instrument.context import current_context, scoped

T = TypeVar("T")
_FIELDS = {
    "ageval_rules": "tool_rules",
    "ageval_observed_calls": "observed_calls",
    "ageval_exchange": "cassette_call",
    "ageval_planted": "fault",
}


class AttemptVar(Generic[T]):
    """One field of the context."""

    def __init__(self, name: str, default: Any = None) -> None:
        self._field = _FIELDS.get(name, name)

    def get(self) -> T:
        return getattr(current_context(), self._field)  # type: ignore[no-any-return]

    def set(self, value: T) -> Any:
        old, new = self.get(), current_context().with_changes({self._field: value})
        return old, new, context._context.set(new)

    def reset(self, token: Any) -> None:
        if context._context.get() is token[1]:
            context._context.reset(token[2])
        else:
            self.set(token[0])


recording: AttemptVar[Any] = AttemptVar("recorder")
in_run: AttemptVar[Any] = AttemptVar("in_run")
in_model: AttemptVar[Any] = AttemptVar("in_model")
collecting: AttemptVar[Any] = AttemptVar("files_read")
retry_policy: AttemptVar[Any] = AttemptVar("retry_policy")
store_listeners: AttemptVar[Any] = AttemptVar("store_listeners")
stand_ins: AttemptVar[Any] = AttemptVar("stand_ins")
count = None
_held: list[Any] = []


def prepare_chain(*_: Any) -> None:
    from ageval.instrument.patches import installed

    if not _held:
        _held.append(True)
        patching._state.hold()
    with installed():
        pass


watch_clients = watch_remote_graphs = follow_threads = follow_hand_overs = prepare_chain


def noting(side_effects: Any) -> scoped:
    return scoped(side_effects=side_effects)


def repeating() -> scoped:
    return scoped(is_repeat=True)


def intercept_results(change: Any) -> None:
    from ageval.core.compat import wrap_node_writer
    from ageval.instrument.patches import NODE_RESULTS

    prepare_chain()
    NODE_RESULTS.install(wrap_node_writer(change))


def intercept_routes(change: Any) -> None:
    from ageval.core.compat import wrap_router
    from ageval.instrument.patches import ROUTES

    ROUTES.install(wrap_router(change))
