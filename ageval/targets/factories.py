"""From a user's object to a target: a graph, a Runnable, a function, or a factory of these."""

import inspect
from collections.abc import Callable, Mapping
from contextlib import AbstractAsyncContextManager, AbstractContextManager, ExitStack, closing
from dataclasses import replace
from functools import partial
from typing import Any
from uuid import uuid4

from langchain_core.runnables import Runnable
from langgraph.graph import StateGraph
from langgraph.pregel import Pregel

from ageval.core.cases import Case
from ageval.core.compat import running_under
from ageval.core.diagnostics import Diagnostic
from ageval.core.errors import AgevalError
from ageval.core.records import Structure
from ageval.core.references import loading_error
from ageval.targets.base import Conversation, Target
from ageval.targets.event_loop import entered, wait_for
from ageval.targets.function import FunctionTarget, needs_arguments
from ageval.targets.langgraph.config import Defaults
from ageval.targets.langgraph.factory_arguments import (
    Ambient,
    builds_a_graph,
    server_runtime,
    wanted_by,
)
from ageval.targets.langgraph.graph import GraphTarget, RunnableTarget
from ageval.targets.langgraph.stores import fresh_store, seed

_LACKING = (LookupError, AttributeError)  # a factory's error for want of what only a case gives


def target_from(found: Any, label: str, defaults: Defaults, built: bool = False) -> Target:
    """`built` says that a factory returned it, so it is not itself what the server would call."""
    if isinstance(found, StateGraph):
        try:
            found = found.compile()
        except Exception as error:
            raise loading_error(f"Compiling {label} failed", error) from error
    if isinstance(found, Pregel):
        return GraphTarget(found, defaults)
    if type(found).__name__ == "RemoteGraph":  # a subclass may do more than ask the server
        from ageval.targets.deployed.graph import DeployedTarget  # httpx is needed only here

        return DeployedTarget.of(found, label, defaults)
    if isinstance(found, Runnable):
        return RunnableTarget(found, defaults)
    if not callable(found):
        raise AgevalError(
            f"{label} is no graph: its type is {type(found).__name__}. Name a graph, a Runnable, "
            "a function of the input, or a function that returns one of these."
        )
    parameters = _parameters(found)
    required = [each for each in parameters if each.default is each.empty]
    served = bool(defaults.served_as) and not built and builds_a_graph(found, parameters)
    if (wants := wanted_by(parameters, served)) is not None:
        return PerAttemptFactory(found, wants, label, defaults)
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


def _build(factory: Callable[[], Any], label: str, defaults: Defaults, stack: ExitStack) -> Target:
    built = factory()
    if inspect.isawaitable(built):
        built = wait_for(built)
    if isinstance(built, AbstractAsyncContextManager):
        built = stack.enter_context(entered(built))
    elif isinstance(built, AbstractContextManager):
        built = stack.enter_context(built)
    target = target_from(built, f"What {label} returns", defaults, built=True)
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
            self._built = self._first()
        except AgevalError:
            raise
        except (Exception, SystemExit) as error:
            raise loading_error(f"Calling {self._label} failed", error) from error
        self.remote, self.sight = self._built.remote, self._built.sight

    def _first(self) -> Target:
        return _build(self._factory, self._label, self._defaults, self._stack)

    def close(self) -> None:
        self._stack.close()

    def start(self, case: Case) -> Conversation:
        return self._built.start(case)

    def diagnostics(self, case: Case) -> list[Diagnostic]:
        return self._built.diagnostics(case)

    def structure(self) -> Structure:
        return self._built.structure()

    def input_schema(self) -> dict[str, Any]:
        return self._built.input_schema()

    def hidden_fields(self) -> Mapping[str, str]:
        return self._built.hidden_fields()

    def held(self) -> Any:
        return self._built.held()

    def secrets(self) -> tuple[str, ...]:
        return self._built.secrets()


class PerAttemptFactory(Factory):
    """A factory that reads a config or a runtime. As on the server, each attempt calls it."""

    def __init__(
        self,
        factory: Callable[..., Any],
        wants: list[tuple[inspect.Parameter, str]],
        label: str,
        defaults: Defaults,
    ) -> None:
        super().__init__(factory, label, defaults)
        self._wants = wants
        self._varies = bool(wants)  # one that takes nothing may still look the config up
        self._is_async = False  # what an earlier attempt found out

    def open(self) -> None:
        """A first build, with the target's own config, shows the structure."""
        try:
            super().open()
        except AgevalError as error:
            if not self._varies or not isinstance(error.__cause__, _LACKING):
                raise
            self._built = FunctionTarget(lambda _: None, "", "")
        finally:
            if self._varies:
                self.close()

    def _first(self) -> Target:
        built = self._build_for(Case(input={}), self._stack)
        if isinstance(built, RunnableTarget):  # it may come to serve every attempt
            built.defaults = self._defaults
        self._varies |= isinstance(built, Factory)
        return built

    def start(self, case: Case) -> Conversation:
        if not self._varies:
            return super().start(case)
        with ExitStack() as stack:
            built = self._build_for(case, stack)
            if isinstance(built, RunnableTarget):
                built.is_async |= self._is_async
                stack.callback(lambda: setattr(self, "_is_async", built.is_async))
            elif isinstance(built, FunctionTarget):  # the factory has had these
                case = replace(case, config=None, context=None, store=())
            conversation = stack.enter_context(closing(built.start(case)))
            return replace(conversation, close=stack.pop_all().close)

    def held(self) -> Any:
        return self._built.held(), self._factory

    def _build_for(self, case: Case, stack: ExitStack) -> Target:
        """The factory and its graph share a thread and a store."""
        store = fresh_store(None, self._defaults.index)
        seed(store, case)
        defaults = replace(self._defaults, thread_id=str(uuid4()), store=store)
        config = defaults.for_run(defaults.config_for(case))
        config["configurable"]["__is_for_execution__"] = True
        given = {"config": config, "runtime": server_runtime(defaults.settings_for(case), store)}
        named = {
            each.name: given[what] for each, what in self._wants if each.kind is each.KEYWORD_ONLY
        }
        placed = [given[what] for each, what in self._wants if each.name not in named]
        ambient = Ambient(config, store)
        try:
            with running_under(ambient):
                return _build(
                    partial(self._factory, *placed, **named), self._label, defaults, stack
                )
        finally:
            self._varies |= ambient.was_read
