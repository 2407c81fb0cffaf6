"""What an object reaches of a project: the code and the plain values that it names, and so on.

A value is read when it is first seen, and modules are seen before any attempt. So what tools write
to as they run, such as a counter or a cache, is never taken for an edit.
"""

import dataclasses
import inspect
import re
import sys
import threading
from collections import defaultdict
from collections.abc import Iterator, Mapping
from datetime import date, time, timedelta
from decimal import Decimal
from enum import Enum
from functools import cached_property, partial
from pathlib import Path, PurePath
from types import ModuleType
from typing import Any
from uuid import UUID

from langchain_core.documents import Document
from langchain_core.retrievers import BaseRetriever
from langchain_core.tools import BaseTool
from langchain_core.vectorstores import VectorStore
from pydantic import BaseModel

from ageval.references import is_users_file
from ageval.syntax.source import Code, source_of
from ageval.syntax.statements import parameters_of
from ageval.values import canonical, digest, plain

# Secrets and addresses say how a service is reached. They differ from machine to machine.
OF_THE_MACHINE = re.compile(r"(?i)(^|_)(key|token|secret|password|url|uri|host|port|dsn|endpoint)$")
_OF_THE_MOMENT = re.compile(
    r"(utc)?now|today|time(_ns)?|monotonic|perf_counter|uuid[147]|u?random|secrets|tempfile"
    r"|getpid|home|executable|socket|server_address|server_port"
)
_AS_TEXT = (str, bytes, PurePath, date, time, timedelta, Decimal, UUID, re.Pattern)
_HOLDS_NO_DATA = ("logging", "threading", "_thread", "random", "typing", "types", "asyncio")
_NO_BEHAVIOUR = ("description", "tags", "metadata", "callbacks", "verbose")
_DEEPEST = 20


@dataclasses.dataclass(eq=False)
class Part:
    """One thing that an object reaches."""

    label: str
    code: list[Code] = dataclasses.field(default_factory=list)
    value: str | None = None  # a digest, where it can be read
    holds: list["Part"] = dataclasses.field(default_factory=list)
    # The statements that make it. They stand in for a value that cannot be read, or that varies.
    makers: list["Part"] = dataclasses.field(default_factory=list)
    unknown: bool = False  # neither its value nor its makers are known: it may hold any data
    is_partial: bool = False  # its value leaves something out, so its makers count as well
    origins: list["Part"] = dataclasses.field(default_factory=list)  # its makers in a function

    def reached(self, by_makers: bool = False) -> list["Part"]:
        found, seen = [self], {self}
        for part in found:
            is_made = by_makers or part.is_partial or not part.is_steady
            more = [*part.holds, *(part.makers if is_made else ())]
            more += part.origins if part.is_partial and not by_makers else ()
            found += [each for each in dict.fromkeys(more) if each not in seen]
            seen.update(more)
        return found

    @cached_property
    def is_steady(self) -> bool:
        """Whether its value is the same in every process."""
        parts = (part for maker in self.makers for part in maker.reached(by_makers=True))
        words = (word for part in parts for code in part.code for word in code.words)
        varies = any(_OF_THE_MOMENT.fullmatch(w) or _is_variable_of_machine(w) for w in words)
        return self.value is not None and not varies


def _is_variable_of_machine(word: str) -> bool:
    return word.isupper() and bool(OF_THE_MACHINE.search(word))


class Reach:
    """The parts of all that has been seen in this process."""

    def __init__(self) -> None:
        self.folders: list[Path] = []  # of the project, which differ between its copies
        self._parts: dict[Any, tuple[Part, Any]] = {}  # with what keeps the key's id in use
        self._homes: dict[int, list[tuple[dict[str, Any], str]]] = defaultdict(list)
        self._modules: list[dict[str, Any]] = []
        self._waiting: list[Any] = []  # parts are filled in turn, or a large project would recurse
        self._lock = threading.RLock()

    def see_modules(self, modules: list[ModuleType]) -> None:
        variables = [(vars(m), name) for m in modules for name in vars(m) if name[:2] != "__"]
        with self._lock:
            self._homes.clear()
            self._modules = [vars(each) for each in modules]
            for namespace, name in variables:
                self._homes[id(namespace[name])].append((namespace, name))
            for namespace, name in variables:
                self._variable(namespace, name)
            self._settle()

    def part_of(self, value: Any, label: str) -> Part:
        with self._lock:
            part = self._object(value, label)
            self._settle()
        return part

    def _settle(self) -> None:
        while self._waiting:
            self._waiting.pop()()

    def _part(self, key: Any, kept: Any, label: str, fill: Any, *arguments: Any) -> Part:
        if key not in self._parts:
            self._parts[key] = Part(label), kept
            self._waiting.append(partial(fill, self._parts[key][0], *arguments))
        return self._parts[key][0]

    def _object(self, value: Any, label: str) -> Part:
        if type(value) in (str, int, float, bool, type(None)):  # equal ones may be one object
            return self._part(object(), value, label, self._fill, value)
        label = value.__name__ if inspect.isfunction(value) or inspect.isclass(value) else label
        return self._part(id(value), value, label, self._fill, value)

    def _variable(self, namespace: dict[str, Any], name: str) -> Part:
        """As it was first bound: a tool may build it lazily."""
        key = (id(namespace), name)
        if key not in self._parts:
            self._parts[key] = self._object(namespace[name], name), namespace
        return self._parts[key][0]

    def _fill(self, part: Part, value: Any) -> None:
        if inspect.isfunction(value):
            self._fill_function(part, value)
        elif inspect.isclass(value):
            self._fill_class(part, value)
        elif not inspect.ismodule(value) and not inspect.isbuiltin(value):
            self._fill_value(part, value)

    def _fill_function(self, part: Part, function: Any) -> None:
        code, cells = function.__code__, function.__closure__ or ()
        held = {name: _contents(cell) for name, cell in zip(code.co_freevars, cells, strict=True)}
        if not is_users_file(code.co_filename):  # a decorator's wrapper, or an adapter
            held = {name: v for name, v in held.items() if _may_hold_code(v)}
        else:
            source = source_of(code.co_filename)
            part.code = source.defined(code.co_firstlineno) if source else []
            part.value = None if part.code else digest(code.co_code.hex())
            held |= {f"{part.label}'s defaults": [function.__defaults__, function.__kwdefaults__]}
            self._follow(part, function.__globals__, but=set(held))
        for name, value in held.items():
            is_read = not OF_THE_MACHINE.search(name)
            part.holds.append(self._object(value, name) if is_read else Part(name, is_partial=True))
            for each in part.code:
                part.holds[-1].origins += self._origins(each, name, function.__globals__)

    def _origins(self, code: Code, name: str, namespace: dict[str, Any]) -> list[Part]:
        """What makes a variable of a function around some code: statements, or its callers."""
        if not (owner := code.owner_of(name)):
            return []
        found = [self._maker(each, name, namespace) for each in owner.setting(name)]
        for home in self._modules if name in parameters_of(owner.node) else ():
            if source := source_of(home["__file__"]):
                found += [self._maker(each, name, home) for each in source.passing(owner, name)]
        return found

    def _maker(self, code: Code, name: str, namespace: dict[str, Any]) -> Part:
        key = (id(code.node), id(namespace), name)
        return self._part(key, (code, namespace), name, self._fill_code, code, namespace)

    def _makers(self, value: Any, label: str) -> Iterator[Part]:
        """The statements that make it, in each module that has it as a variable."""
        for namespace, name in self._homes.get(id(value), ()):
            source = source_of(namespace["__file__"])
            if source and (name == label or not isinstance(value, str | int | float | None)):
                yield from (self._maker(each, name, namespace) for each in source.setting(name))

    def _fill_class(self, part: Part, kind: type) -> None:
        namespace = getattr(sys.modules.get(kind.__module__), "__dict__", {})
        if _is_users(kind) and (source := source_of(namespace["__file__"])):
            part.code = source.defined(kind.__name__)
            self._follow(part, namespace)
            part.holds += self._makers(kind, part.label)  # as in `Config.fee = 9`

    def _follow(self, part: Part, namespace: dict[str, Any], but: Any = frozenset()) -> None:
        """Add what its code names in its module, and in the modules that it names there."""
        for code in part.code:
            variables = [(namespace, n) for n in sorted(code.outer_names - but) if n in namespace]
            entered = set()
            for home, name in variables:  # it grows as it is read
                part.holds.append(self._variable(home, name))
                module = home[name]
                if inspect.ismodule(module) and module not in entered and _is_users_module(module):
                    entered.add(module)
                    variables += [(vars(module), n) for n in vars(module) if _may_name(code, n)]

    def _fill_value(self, part: Part, value: Any) -> None:
        part.makers += self._makers(value, part.label)
        if _is_readable(value):
            part.value = digest(self._shape(value, part, ()))
            # Its shape does not say which function is under which key.
            part.is_partial |= len(part.holds) > 1 and not isinstance(value, BaseTool)
        elif part.makers:
            return
        elif isinstance(value, BaseRetriever) and (sources := self._variables_in(value)):
            part.holds += sources  # as in `store.as_retriever()`
        else:
            part.value = digest(sorted(_documents_in(value, 0)) + _settings_of(value))
            part.unknown = part.is_partial = _may_hold_data(value)

    def _variables_in(self, value: Any) -> list[Part]:
        fields = (each for each in vars(value).values() if each and not isinstance(each, str | int))
        return [self._variable(*home) for each in fields for home in self._homes.get(id(each), ())]

    def _fill_code(self, part: Part, code: Code, namespace: dict[str, Any]) -> None:
        part.code = [code]
        own = {name for name in code.outer_names if code.owner_of(name)}
        self._follow(part, namespace, but=own)
        for name in sorted(own):
            part.holds += self._origins(code, name, namespace)

    def _shape(self, value: Any, part: Part, within: tuple[int, ...]) -> Any:
        """Its plain data. Whatever else it holds becomes a part."""
        if isinstance(value, Enum) or value is None or isinstance(value, int | float):
            return plain(value)
        if isinstance(value, _AS_TEXT):
            return self.without_folders(plain(str(value)))
        if id(value) in within or len(within) > _DEEPEST:
            return None
        within = (*within, id(value))
        if isinstance(value, Mapping):
            kept = [(k, v) for k, v in value.items() if not _is_field_of_machine(k)]
            part.is_partial |= len(kept) < len(value)
            return [self._shape(pair, part, within) for pair in kept]
        if isinstance(value, list | tuple | set | frozenset):
            items = [self._shape(each, part, within) for each in value]
            return items if isinstance(value, list | tuple) else sorted(items, key=canonical)
        if not _is_readable(value) or (len(within) > 1 and id(value) in self._homes):
            part.holds.append(self._object(value, part.label))
            part.is_partial |= id(value) not in self._homes and _may_hold_data(value)
            return type(value).__name__
        part.holds.append(self._object(type(value), part.label))
        return self._shape(_fields_of(value), part, within)

    def without_folders(self, text: str) -> str:
        for folder in self.folders:
            text = text.replace(str(folder), "")
        return text


def _may_name(code: Code, name: str) -> bool:
    return name in code.words or ("getattr" in code.words and not name.startswith("_"))


def _contents(cell: Any) -> Any:
    try:
        return cell.cell_contents
    except ValueError:  # not yet assigned
        return None


def _is_field_of_machine(key: Any) -> bool:
    return isinstance(key, str) and bool(OF_THE_MACHINE.search(key))


def _is_users_module(module: Any) -> bool:
    fields = getattr(module, "__dict__", {})
    place = fields.get("__file__") or next(iter(fields.get("__path__", ())), None)
    return isinstance(place, str) and is_users_file(place)


def _is_users(kind: type) -> bool:
    return _is_users_module(sys.modules.get(kind.__module__))


def _may_hold_code(value: Any) -> bool:
    return inspect.isroutine(value) or _is_users(type(value)) or isinstance(value, BaseRetriever)


def _may_hold_data(value: Any) -> bool:
    is_code = inspect.isroutine(value) or inspect.isclass(value) or inspect.ismodule(value)
    return not is_code and type(value).__module__.partition(".")[0] not in _HOLDS_NO_DATA


def _settings_of(value: Any) -> list[Any]:
    """What a library's model was made with, as `top_k_results` is for a tool's API wrapper."""
    given = sorted(value.model_fields_set) if isinstance(value, BaseModel) else []
    pairs = ((name, getattr(value, name, None)) for name in given if not _is_field_of_machine(name))
    return [[name, plain(each)] for name, each in pairs if isinstance(each, int | float)]


def _is_readable(value: Any) -> bool:
    """A library's object is not: its fields are its own business, and often vary."""
    data = (*_AS_TEXT, int, float, Enum, type(None), dict, list, tuple, set, frozenset, Document)
    if inspect.isclass(value) or inspect.isfunction(value) or inspect.ismodule(value):
        return False
    wraps = inspect.ismethod(value) or "__wrapped__" in getattr(value, "__dict__", ())
    return wraps or isinstance(value, (*data, BaseTool, partial)) or _is_users(type(value))


def _fields_of(value: Any) -> dict[str, Any]:
    if inspect.ismethod(value):
        return {"self": value.__self__, "function": value.__func__}
    if isinstance(value, partial):
        return {"function": value.func, "arguments": value.args, **value.keywords}
    fields = dict(getattr(value, "__dict__", {}))
    if "__wrapped__" in fields:
        return {"function": fields["__wrapped__"]}
    if _is_users(type(value)):
        slots = (name for name in getattr(value, "__slots__", ()) if not name.startswith("__"))
        fields |= {name: getattr(value, name, None) for name in slots}
        fields |= getattr(value, "__pydantic_private__", None) or {}
    if isinstance(value, BaseTool):  # what only the model reads is in the model's request
        schema = fields.pop("args_schema", None)
        own = {"schema": schema} if inspect.isclass(schema) else {}
        return {name: v for name, v in fields.items() if v and name not in _NO_BEHAVIOUR} | own
    return {name: v for name, v in sorted(fields.items()) if name != "id" or _is_users(type(value))}


def _documents_in(value: Any, depth: int) -> Iterator[str]:
    """The texts of a library's retriever or vector store that holds them in memory."""
    if isinstance(value, Document):
        yield plain(value.page_content)
    elif isinstance(value, dict) and isinstance(value.get("text"), str):
        yield plain(value["text"])
    elif depth < 6 and (depth or isinstance(value, BaseRetriever | VectorStore)):
        inner = value if isinstance(value, dict | list) else getattr(value, "__dict__", {})
        for each in list(inner.values() if isinstance(inner, dict) else inner):
            if not (isinstance(each, float) or callable(each) or inspect.ismodule(each)):
                yield from _documents_in(each, depth + 1)
