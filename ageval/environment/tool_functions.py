"""Applying an attempt's rules to a tool that the target calls as `tool.func` or `tool.coroutine`.

Such a call goes around LangChain's `run`, and so around the chain. The attribute is therefore
replaced with one that hands the target's own code a wrapper, wherever a rule concerns the tool.
"""

import inspect
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache, wraps
from typing import Any
from uuid import uuid4

from langchain_core.tools import StructuredTool, Tool

from ageval.core.compat import current_config
from ageval.core.references import is_users_file
from ageval.environment.stubs import Stubbing
from ageval.instrument import chain
from ageval.instrument.context import is_attributed
from ageval.instrument.following import AttemptVar, recording
from ageval.instrument.requests import Request, tool_request

# The running attempt's rules, and whether a guard or a recording wants tools that have none.
_rules: AttemptVar[tuple[Stubbing, bool] | None] = AttemptVar("ageval_rules", None)


@contextmanager
def guarding_tool_functions(stubbing: Stubbing, every_tool: bool) -> Iterator[None]:
    _replace_attributes()
    token = _rules.set((stubbing, every_tool))
    try:
        yield
    finally:
        _rules.reset(token)


@cache
def _replace_attributes() -> None:
    for kind in (StructuredTool, Tool):
        for name in ("func", "coroutine"):
            setattr(kind, name, _ToolFunction(name))


class _ToolFunction:
    """A field of a tool. To libraries, and outside a run, it is an ordinary one."""

    def __init__(self, name: str) -> None:
        self._name = name

    def __get__(self, tool: Any, owner: Any = None) -> Any:
        if tool is None or self._name not in vars(tool):
            raise AttributeError(self._name)  # or pydantic would take this for a default
        function = vars(tool)[self._name]
        if not (function and _is_concerned(tool.name)):
            return function
        reader = sys._getframe(1)
        is_tools_own_method = reader.f_locals.get("self") is tool
        if is_tools_own_method or not is_users_file(reader.f_code.co_filename):
            return function
        return _through_chain(tool, function, is_async=self._name == "coroutine")

    def __set__(self, tool: Any, function: Any) -> None:
        vars(tool)[self._name] = function


def _is_concerned(name: str) -> bool:
    if not is_attributed():
        return bool(chain.unattributed_interceptors)
    rules = _rules.get()
    return rules is not None and (rules[1] or not rules[0].allows(name))


def _through_chain(tool: Any, function: Callable[..., Any], is_async: bool) -> Callable[..., Any]:
    def request_for(args: Any, kwargs: Any) -> Request:
        bound = inspect.signature(function).bind(*args, **kwargs)
        named = dict(bound.arguments)
        for name, parameter in bound.signature.parameters.items():
            if parameter.kind is parameter.VAR_KEYWORD:
                named.update(named.pop(name, {}))
        return tool_request(tool, named, None)

    def call(*args: Any, **kwargs: Any) -> Any:
        request = request_for(args, kwargs)
        with _recorded(request) as finish:
            links = chain.interceptors_for(is_model=False)
            return finish(chain.call(links, request, lambda _: function(*args, **kwargs)))

    async def acall(*args: Any, **kwargs: Any) -> Any:
        request = request_for(args, kwargs)
        with _recorded(request) as finish:
            links = chain.interceptors_for(is_model=False)
            return finish(await chain.acall(links, request, lambda _: function(*args, **kwargs)))

    return wraps(function)(acall if is_async else call)


@contextmanager
def _recorded(request: Request) -> Iterator[Callable[[Any], Any]]:
    """Record the call if it has a stub or is refused. Pass its result through what this gives."""
    recorder, rules = recording.get(), _rules.get()
    if recorder is None or rules is None or rules[0].allows(request.name):
        yield lambda result: result
        return
    run_id = uuid4()
    parent = getattr(current_config().get("callbacks"), "parent_run_id", None)
    arguments = request.content["arguments"]
    recorder.on_tool_start(
        {"name": request.name}, "", run_id=run_id, parent_run_id=parent, inputs=arguments
    )

    def finish(result: Any) -> Any:
        recorder.on_tool_end(result, run_id=run_id)
        return result

    try:
        yield finish
    except Exception as error:
        recorder.on_tool_error(error, run_id=run_id)
        raise
