"""Finding users' objects by `path/file.py:name` or `package.module:name`."""

import ast
import importlib
import importlib.util
import inspect
import os
import re
import sys
import traceback
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from importlib.machinery import ModuleSpec, SourceFileLoader
from pathlib import Path
from types import CodeType, ModuleType
from typing import Any

from ageval.core.errors import AgevalError, describe_error, suggest
from ageval.core.values import digest

_REFERENCE = re.compile(r"(?P<module>.+?):(?P<name>[^\W\d][\w.]*)\s*(?P<call>\(.*\))?", re.DOTALL)
_OWN_FOLDER = Path(__file__).parents[1]
_STANDARD_LIBRARY = Path(ast.__file__).parent
_NOT_USERS = (f"{_OWN_FOLDER}{os.sep}", f"{_STANDARD_LIBRARY}{os.sep}", "<")
_INSTALLED = re.compile(r"(site|dist)-packages")


@dataclass(frozen=True)
class Reference:
    """The text that names an object, parsed."""

    module: str
    name: str
    arguments: tuple[list[Any], dict[str, Any]] | None = None  # None: not called

    @property
    def is_file(self) -> bool:
        return self.module.endswith(".py") or "/" in self.module or "\\" in self.module


def parse_reference(text: str) -> Reference:
    if not (match := _REFERENCE.fullmatch(text.strip())):
        raise AgevalError(f"{text!r} names no object. Write path/file.py:name or module:name.")
    arguments = _literal_arguments(text, match["call"]) if match["call"] else None
    return Reference(match["module"], match["name"], arguments)


def _literal_arguments(text: str, source: str) -> tuple[list[Any], dict[str, Any]]:
    try:
        call = ast.parse("f" + source, mode="eval").body
        if not (isinstance(call, ast.Call) and isinstance(call.func, ast.Name)):
            raise ValueError(source)
        keywords = {word.arg or "**": ast.literal_eval(word.value) for word in call.keywords}
        return [ast.literal_eval(argument) for argument in call.args], keywords
    except (SyntaxError, ValueError, TypeError):
        raise AgevalError(
            f"The arguments in {text} must be literals. Quote text, and quote the whole for the "
            "shell: 'agent.py:build(version=\"v2\")'"
        ) from None


def import_object(reference: Reference, root: Path) -> Any:
    """The named object, not yet called. Files and modules are looked for under `root`."""
    found: Any = _import_module(reference, root)
    for name in reference.name.split("."):
        if not hasattr(found, name):
            public = [each for each in dir(found) if not each.startswith("_")]
            raise AgevalError(f"{reference.module} has no {name!r}. {suggest(name, public)}")
        found = getattr(found, name)
    return found


def loading_error(what: str, error: BaseException) -> AgevalError:
    """Users' code raised while it was being loaded: say where, without a traceback."""
    frames = [f for f in traceback.extract_tb(error.__traceback__) if is_users_file(f.filename)]
    place = f" at {frames[-1].filename}:{frames[-1].lineno}" if frames else ""
    fix = "Mend it and run again."
    if isinstance(error, ModuleNotFoundError):
        fix = "Check the name, or install it where ageval is installed."
    return AgevalError(f"{what}{place}: {describe_error(error).rstrip('.')}. {fix}")


def is_users_file(filename: str) -> bool:
    """Not ours, the standard library's, or an installed package's."""
    return not (filename + os.sep).startswith(_NOT_USERS) and not _INSTALLED.search(filename)


def _import_module(reference: Reference, root: Path) -> ModuleType:
    path = (root / reference.module).resolve()
    if reference.is_file and not path.is_file():
        files = [each.name for each in path.parent.glob("*.py")]
        fix = suggest(path.name, files) or "Check the path."
        raise AgevalError(f"There is no file {reference.module}. {fix}")
    importlib.invalidate_caches()
    try:
        _search_first(root, root / "src")
        with without_bytecode():
            if reference.is_file:
                return _import_file(path, root.resolve())
            return importlib.import_module(reference.module)
    except (Exception, SystemExit) as error:
        raise loading_error(f"Importing {reference.module} failed", error) from error


class _SourceLoader(SourceFileLoader):
    """A loader that reads and writes no bytecode."""

    def get_code(self, fullname: str) -> CodeType:
        return self.source_to_code(self.get_data(self.path), self.path)


class _FromSource:
    """A finder that asks those after it, and has a user's module compiled anew."""

    def find_spec(self, name: str, *where: Any) -> ModuleSpec | None:
        later = sys.meta_path[sys.meta_path.index(self) + 1 :]
        finders = (each for each in later if hasattr(each, "find_spec"))
        spec: Any = next(filter(None, (each.find_spec(name, *where) for each in finders)), None)
        if spec and type(spec.loader) is SourceFileLoader and is_users_file(spec.origin):
            spec.loader = _SourceLoader(spec.name, spec.origin)
        return spec  # type: ignore[no-any-return]


@contextmanager
def without_bytecode() -> Iterator[None]:
    """Users' bytecode is trusted by size and whole seconds, so a quick edit could go unseen."""
    sys.meta_path.insert(0, finder := _FromSource())
    try:
        yield
    finally:
        sys.meta_path.remove(finder)


def _search_first(*folders: Path) -> None:
    for folder in (str(each.resolve()) for each in folders if each.is_dir()):
        sys.path[:] = [folder, *(entry for entry in sys.path if entry != folder)]


def _import_file(path: Path, root: Path) -> ModuleType:
    """Import a file under the name that its project knows it by, so relative imports work."""
    home = path.parent
    while (home / "__init__.py").is_file():
        home = home.parent
    _search_first(home)
    if home == path.parent and re.search(r"^\s*from \.", path.read_text("latin-1"), re.MULTILINE):
        home = next((top for top in (root / "src", root) if top in path.parents), home)
    name = ".".join(path.relative_to(home).with_suffix("").parts).removesuffix(".__init__")
    if _file_of(name) == path:
        return importlib.import_module(name)
    return _import_under_own_name(path)


def _file_of(name: str) -> Path | None:
    try:
        spec = importlib.util.find_spec(name)
    except (ModuleNotFoundError, ValueError):
        return None
    return Path(spec.origin).resolve() if spec and spec.origin else None


def _import_under_own_name(path: Path) -> ModuleType:
    """For a file whose natural name is taken by another module, or is no module name."""
    name = f"_ageval_{digest(str(path))}"
    if name not in sys.modules:
        spec = importlib.util.spec_from_file_location(
            name, path, loader=_SourceLoader(name, str(path))
        )
        assert spec and spec.loader
        module = sys.modules[name] = importlib.util.module_from_spec(spec)
        try:
            spec.loader.exec_module(module)
        except BaseException:
            del sys.modules[name]
            raise
    return sys.modules[name]


@dataclass(frozen=True)
class UserFunction:
    """A user's function, which asks for what it needs by naming its parameters."""

    text: str  # as the user wrote it
    name: str
    found: partial[Any]
    wants: tuple[str, ...]
    read: frozenset[str] = frozenset()  # the project's files, as it was imported

    @property
    def bare(self) -> Callable[..., Any]:
        return self.found.func

    def __call__(self, **offered: Any) -> Any:
        return self.found(**{name: offered[name] for name in self.wants})


def load_function(text: str, root: Path, offered: Collection[str]) -> UserFunction:
    reference = parse_reference(text)
    found = import_object(reference, root)
    arguments, keywords = reference.arguments or ([], {})
    if not callable(found):
        raise AgevalError(f"{text} is no function. Name one.")
    if arguments:
        raise AgevalError(f"give the arguments of {text} by name, as in f(limit=3).")
    signature = inspect.signature(found)
    for name, each in signature.parameters.items():
        is_required = each.default is each.empty and each.kind is not each.VAR_KEYWORD
        if is_required and name not in offered and name not in keywords:
            raise AgevalError(f"{text} has a parameter {name!r}. {suggest(name, offered)}")
    wants = tuple(name for name in signature.parameters if name in {*offered} - {*keywords})
    try:
        signature.bind(**keywords, **dict.fromkeys(wants))
    except TypeError as error:
        raise AgevalError(f"{text} cannot be called: {error}. Mend the call.") from None
    return UserFunction(text, reference.name, partial(found, **keywords), wants)
