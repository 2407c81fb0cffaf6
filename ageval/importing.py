"""Finding users' objects by `path/file.py:name` or `package.module:name`."""

import ast
import importlib
import importlib.util
import re
import sys
import traceback
from dataclasses import dataclass
from pathlib import Path
from types import ModuleType
from typing import Any

from ageval.errors import AgevalError, describe, suggest
from ageval.values import digest

_REFERENCE = re.compile(r"(?P<module>.+?):(?P<name>[^\W\d][\w.]*)\s*(?P<call>\(.*\))?", re.DOTALL)


@dataclass(frozen=True)
class Reference:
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


def failure_in(what: str, error: BaseException) -> AgevalError:
    """Users' code raised while it was being loaded: say where, without a traceback."""
    frames = [f for f in traceback.extract_tb(error.__traceback__) if is_users_file(f.filename)]
    place = f" at {frames[-1].filename}:{frames[-1].lineno}" if frames else ""
    fix = "Mend it and run again."
    if isinstance(error, ModuleNotFoundError):
        fix = "Check the name, or install it where ageval is installed."
    return AgevalError(f"{what}{place}: {describe(error).rstrip('.')}. {fix}")


def is_users_file(filename: str) -> bool:
    ours = (str(Path(__file__).parent), str(Path(ast.__file__).parent), "<")
    return not filename.startswith(ours) and not re.search(r"(site|dist)-packages", filename)


def _import_module(reference: Reference, root: Path) -> ModuleType:
    path = (root / reference.module).resolve()
    if reference.is_file and not path.is_file():
        files = [each.name for each in path.parent.glob("*.py")]
        raise AgevalError(f"There is no file {reference.module}. {suggest(path.name, files)}")
    # A cached file is trusted by its size and whole seconds, so a quick edit could go unseen.
    cached, sys.dont_write_bytecode = sys.dont_write_bytecode, True
    importlib.invalidate_caches()
    try:
        _search_first(root, root / "src")
        if reference.is_file:
            return _import_file(path, root.resolve())
        return importlib.import_module(reference.module)
    except (Exception, SystemExit) as error:
        raise failure_in(f"Importing {reference.module} failed", error) from error
    finally:
        sys.dont_write_bytecode = cached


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
        spec = importlib.util.spec_from_file_location(name, path)
        if spec is None or spec.loader is None:
            raise ImportError("it is not a Python file")
        module = sys.modules[name] = importlib.util.module_from_spec(spec)
        try:
            spec.loader.exec_module(module)
        except BaseException:
            del sys.modules[name]
            raise
    return sys.modules[name]
