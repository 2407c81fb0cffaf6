"""From a user's object to a target: a graph, a Runnable, a function, or a factory of these."""

import inspect
from collections.abc import Callable
from contextlib import AbstractAsyncContextManager, AbstractContextManager, ExitStack, closing
from functools import partial
from types import SimpleNamespace
from typing import Any

from langchain_core.runnables import Runnable
from langgraph.graph import StateGraph
from langgraph.pregel import Pregel
from langgraph.store.memory import InMemoryStore

from ageval.cases import Case
from ageval.errors import AgevalError
from ageval.records import Structure
from ageval.references import failure_in
from ageval.targets.base import Conversation, Target
from ageval.targets.event_loop import entered, wait_for
from ageval.targets.function import FunctionTarget, needs_arguments
from ageval.targets.langgraph.graph import Defaults, GraphTarget, RunnableTarget


def target_from(found: Any, label: str, defaults: Defaults) -> Target:
    if isinstance(found, StateGraph):
        try:
            found = found.compile()
        except Exception as error:
            raise failure_in(f"Compiling {label} failed", error) from error
    if isinstance(found, Pregel):
        return GraphTarget(found, defaults)
    if isinstance(found, Runnable):
        return RunnableTarget(found, defaults)
    if not callable(found):
        raise AgevalError(
            f"{label} is no graph: its type is {type(found).__name__}. Name a graph, a Runnable, "
            "a function of the input, or a function that returns one of these."
        )
    parameters = _parameters(found)
    required = [each for each in parameters if each.default is each.empty]
    if len(only := required or parameters) == 1 and (wants := _wants(only[0])):
        return PerAttemptFactory(found, only[0], wants, label, defaults)
    if not required:
        return Factory(found, label, defaults)
    if len(required) > 1 or required[0].kind is required[0].KEYWORD_ONLY:
        raise needs_arguments(label, required[0].name)
    return FunctionTarget(found, label, required[0].name)


def _parameters(function: Callable[..., Any]) -> list[inspect.Parameter]:
    try:
        parameters = list(inspect.signature(function).parameters.values())
    except ValueError:  # some builtins
        return [inspect.Parameter("input", inspect.Parameter.POSITIONAL_ONLY)]
    named = [
        each for each in parameters if each.kind not in (each.VAR_KEYWORD, each.VAR_POSITIONAL)
    ]
    return named or [each for each in parameters if each.kind is each.VAR_POSITIONAL]


def _wants(parameter: inspect.Parameter) -> str | None:
    annotation = str(parameter.annotation)
    if "Runtime" in annotation or parameter.name.lstrip("_") == "runtime":
        return "runtime"
    is_config = "RunnableConfig" in annotation or parameter.name.lstrip("_") == "config"
    return "config" if is_config else None


def _build(factory: Callable[[], Any], label: str, defaults: Defaults, stack: ExitStack) -> Target:
    built = factory()
    if inspect.isawaitable(built):
        built = wait_for(built)
    if isinstance(built, AbstractAsyncContextManager):
        built = stack.enter_context(entered(built))
    elif isinstance(built, AbstractContextManager):
        built = stack.enter_context(built)
    target = target_from(built, f"What {label} returns", defaults)
    stack.callback(target.close)
    target.open()
    return target


class Factory(Target):
    """A function that builds the target, and is called once."""

    def __init__(self, factory: Callable[[], Any], label: str, defaults: Defaults) -> None:
        self._factory, self._label, self._defaults = factory, label, defaults
        self._stack = ExitStack()

    def open(self) -> None:
        try:
            self._built = _build(self._factory, self._label, self._defaults, self._stack)
        except AgevalError:
            raise
        except (Exception, SystemExit) as error:
            raise failure_in(f"Calling {self._label} failed", error) from error

    def close(self) -> None:
        self._stack.close()

    def start(self, case: Case) -> Conversation:
        return self._built.start(case)

    def structure(self) -> Structure:
        return self._built.structure()

    def input_schema(self) -> dict[str, Any]:
        return self._built.input_schema()

    def held(self) -> Any:
        return self._built.held()


class PerAttemptFactory(Factory):
    """A factory that takes a config or a runtime. As on the server, each attempt calls it."""

    def __init__(
        self,
        factory: Callable[..., Any],
        parameter: inspect.Parameter,
        wants: str,
        label: str,
        defaults: Defaults,
    ) -> None:
        self._make, self._parameter, self._wants = factory, parameter, wants
        self._is_async = False  # what an earlier attempt found out
        super().__init__(lambda: self._call(Case(input={})), label, defaults)

    def open(self) -> None:
        """A first build, with the target's own config, shows the structure."""
        try:
            super().open()
        except AgevalError as error:
            if not isinstance(error.__cause__, LookupError | AttributeError):
                raise
            self._built = FunctionTarget(lambda _: None, "", "")  # it needs what only a case gives
        finally:
            self.close()

    def start(self, case: Case) -> Conversation:
        with ExitStack() as stack:
            built = _build(partial(self._call, case), self._label, self._defaults, stack)
            if isinstance(built, RunnableTarget):
                built.is_async |= self._is_async
                stack.callback(lambda: setattr(self, "_is_async", built.is_async))
            conversation = stack.enter_context(closing(built.start(case)))
            return Conversation(conversation.send, stack.pop_all().close)

    def held(self) -> Any:
        return self._built.held(), self._make

    def _call(self, case: Case) -> Any:
        if self._wants == "config":
            argument = self._defaults.config_for(case)
        else:
            argument = _server_runtime(self._defaults.context_for(case))
        if self._parameter.kind is self._parameter.KEYWORD_ONLY:
            return self._make(**{self._parameter.name: argument})
        return self._make(argument)


class _Context(dict[str, Any]):
    """A context that reads as a mapping or an object: its schema is not known yet."""

    def __getattr__(self, name: str) -> Any:
        if name not in self:
            raise AttributeError(name)
        return self[name]


def _server_runtime(context: dict[str, Any]) -> SimpleNamespace:
    runtime = SimpleNamespace(
        access_context="threads.create_run",
        user=None,
        store=InMemoryStore(),
        context=_Context(context),
    )
    runtime.execution_runtime = runtime
    return runtime
