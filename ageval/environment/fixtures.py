"""A fixture: the generator that builds an attempt's world, and tells what is left of it."""

import inspect
import threading
from collections.abc import AsyncGenerator, AsyncIterator, Callable, Generator
from contextlib import asynccontextmanager
from contextvars import Context, copy_context
from dataclasses import fields, is_dataclass, replace
from pathlib import Path
from typing import Any
from weakref import WeakKeyDictionary

from pydantic import BaseModel

from ageval.core.cases import Case
from ageval.core.errors import AgevalError, Unscored, describe_error
from ageval.core.references import UserFunction, load_function
from ageval.core.values import MISSING, SharedValue, brief, safe_copy, to_plain
from ageval.environment.seeds import noting_reads
from ageval.instrument.context import Abandoned
from ageval.targets.event_loop import entered, wait_for

Caller = Callable[[Callable[[], Any]], Any]  # makes a call in time, and always on one thread
_NO_YIELD, _THIRD_YIELD = "it ended before its `yield`", "it yields more than twice"
_read_at_import: WeakKeyDictionary[Any, frozenset[str]] = WeakKeyDictionary()


def load_fixture(text: str, root: Path) -> UserFunction:
    read: set[str] = set()
    with noting_reads(read):
        fixture = load_function(text, root, ("input", "meta"))
    found = fixture.found
    if not (inspect.isgeneratorfunction(found) or inspect.isasyncgenfunction(found)):
        raise AgevalError(
            f"{text} is no generator function. Give it a `yield` between its set-up and its "
            "teardown, and no decorator."
        )
    # A module that is imported already reads nothing again.
    return replace(fixture, read=_read_at_import.setdefault(fixture.bare, frozenset(read)))


class Fixture:
    """One try's go at a fixture. Any thread may tear it down, and only the first does."""

    def __init__(self, function: UserFunction, case: Case, caller: Caller) -> None:
        self.function, self._case, self._caller = function, case, caller
        self._generator: Generator[Any, None, Any] | None = None
        self._own = copy_context()
        self._lock = threading.Lock()
        self._ended = False
        self.variables: list[tuple[Any, Any]] = []  # of the context, that it set
        self.given: list[Any] | None = None  # all that it handed the target, once it has
        self.read = set(function.read)  # the project's files
        self.world: Any = None
        self.fault: Unscored | None = None

    def set_up(self) -> Case | None:
        """The case with what the fixture gives it, or None if that failed."""
        with self._lock:
            case = MISSING if self._ended else self._step("set-up", self._begin)
        return None if case is MISSING else case

    def tear_down(self) -> None:
        with self._lock:
            generator, self._generator, self._ended = self._generator, None, True
            if generator and (world := self._step("teardown", _finish, generator)) is not MISSING:
                self.world = world

    def _begin(self) -> Case:
        before, case = copy_context(), self._case
        made = self.function(
            input=safe_copy(next(iter(case.inputs), None)), meta=safe_copy(case.meta)
        )
        generator = _driven(made) if isinstance(made, AsyncGenerator) else made
        with noting_reads(self.read):
            given = next(generator, MISSING)
        if given is MISSING:
            raise Unscored(_NO_YIELD)
        self._generator = generator
        self.variables = _set_since(before)
        case = _with(case, given)
        handed = _shared_in([case.config, case.context])
        self.given = [*handed, *(value for _, value in self.variables)]
        return case

    def _step(self, name: str, step: Callable[..., Any], *arguments: Any) -> Any:
        try:
            return self._caller(lambda: self._own.run(step, *arguments))
        except KeyboardInterrupt:
            raise
        except BaseException as error:
            why = str(error) if isinstance(error, Unscored) else describe_error(error)
            why = "it timed out" if isinstance(error, Abandoned) else why
            fault = Unscored(f"the {name} of the fixture {self.function.text} failed: {why}")
            self.fault = self.fault or fault.with_traceback(error.__traceback__)
            return MISSING


def _finish(generator: Generator[Any, None, Any]) -> Any:
    """The world is copied at once, since the rest of the teardown may clear it."""
    world = None
    try:
        world = _snapshot(next(generator))
        next(generator)
    except StopIteration as end:
        return world if end.value is None else _snapshot(end.value)
    generator.close()
    raise Unscored(_THIRD_YIELD)


def _snapshot(value: Any) -> Any:
    """Plain data, in which a database's row is a mapping."""
    if isinstance(value, list):
        return [_snapshot(item) for item in value]
    if isinstance(value, dict):
        return to_plain({key: _snapshot(item) for key, item in value.items()})
    if type(value).__name__ == "Row":  # of sqlite3 or SQLAlchemy
        return to_plain(dict(getattr(value, "_mapping", value)))
    return to_plain(value)


def _driven(made: AsyncGenerator[Any, None]) -> Generator[Any, None, Any]:
    """An async generator as a plain one. One task runs all of it, as task groups insist."""
    left: list[Any] = []

    async def finish() -> None:
        left.append(None)
        async for value in made:
            left.append(_snapshot(value))
            if left[2:]:
                await made.aclose()
                raise Unscored(_THIRD_YIELD)

    @asynccontextmanager
    async def held() -> AsyncIterator[tuple[Any, list[tuple[Any, Any]]]]:
        before = copy_context()
        if (given := await anext(made, MISSING)) is MISSING:
            raise Unscored(_NO_YIELD)
        yield given, _set_since(before)
        await finish()

    with entered(held()) as (given, variables):
        for variable, value in variables:
            variable.set(value)
        yield given
    if not left:  # what timed out still blocks its loop
        wait_for(finish())
    return left[-1]


def _set_since(before: Context) -> list[tuple[Any, Any]]:
    now = copy_context().items()
    return [
        (variable, value) for variable, value in now if before.get(variable, MISSING) is not value
    ]


def _with(case: Case, given: Any) -> Case:
    """The target gets the very objects that the fixture will look at, and no copies."""
    if given is None:
        return case
    if not (isinstance(given, dict) and given.keys() <= {"config", "context"}):
        shown = brief(to_plain(list(given) if isinstance(given, dict) else given), 40)
        raise Unscored(f'it yielded {shown}. Yield nothing, or {{"config": ..., "context": ...}}')
    config = dict(case.config or {})
    for key, value in _items_of(given.get("config")).items():
        is_table = isinstance(value, dict) and key in ("configurable", "metadata")
        config[key] = config.get(key, {}) | _shared(value) if is_table else SharedValue(value)
    context = (case.context or {}) | _shared(_items_of(given.get("context")))
    return replace(case, config=config or None, context=context or None)


def _shared_in(value: Any) -> list[Any]:
    if isinstance(value, SharedValue):
        return [value.value]
    items = value.values() if isinstance(value, dict) else value if isinstance(value, list) else ()
    return [each for item in items for each in _shared_in(item)]


def _items_of(given: Any) -> dict[str, Any]:
    """A context may be given as an object of its schema."""
    if is_dataclass(given):
        return {each.name: getattr(given, each.name) for each in fields(given) if each.init}
    return dict(given) if isinstance(given, BaseModel) else dict(given or {})


def _shared(items: dict[str, Any]) -> dict[str, Any]:
    return {key: SharedValue(value) for key, value in items.items()}
