"""How a patch is installed and undone. The patches themselves are listed in `patches.py`.

Patches last while any `holding_patches()` block is open, in any thread, and while any work lives
that was named to `keep_patches_while`. Then all are undone together. Three rules make that safe:

- A wrapper does nothing outside an attempt. So a reference that outlives the run, as in
  `{"pay": pay.run}`, is harmless, and works again in the next run.
- An attribute is restored only if it still holds our wrapper. If another library has wrapped it
  meanwhile, ours stays beneath theirs. The next run switches it off and adds a new one on top.
- No library is imported in order to be patched. An import hook patches it if the target loads it.
"""

import inspect
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from contextvars import Context
from functools import wraps
from importlib import import_module
from importlib.machinery import ModuleSpec, PathFinder
from types import FrameType, FunctionType
from typing import Any

from ageval.core.values import MISSING

# Takes an attribute's value (None if there is none) and its name. Returns the replacement.
Wrapper = Callable[[Any, str], Any]
Undo = Callable[[], None]

_FIRST_POLL, _LONGEST_POLL = 0.005, 1.0  # seconds between two looks at work that keeps the patches


class Patch:
    """Some attributes of a library, each written `module:Class.name`, and what replaces them.

    A patch with no `wrapper` belongs to a higher layer, which passes its own to `install`.
    """

    def __init__(
        self,
        *attributes: str,
        why: str,
        wrapper: Wrapper | None = None,
        depends_on_version: bool = False,  # so an attribute that is missing is skipped
    ) -> None:
        self.attributes = attributes
        self.why = why
        self.wrapper = wrapper
        self.depends_on_version = depends_on_version
        self.modules = {attribute.partition(":")[0] for attribute in attributes}

    def install(self, wrapper: Wrapper | None = None) -> None:
        """Replace the attributes until the last run ends. A second call does nothing."""
        if self in _state.installed:
            return
        wrapper = wrapper or self.wrapper
        assert wrapper, "this patch takes its wrapper from the feature that needs it"
        for name in filter(sys.modules.get, self.modules):
            import_module(name)  # waits for a thread that is still importing it
        with _state.lock:
            if self in _state.installed:
                return
            _state.require_holder()
            _state.wrappers[self] = wrapper
            for name in filter(sys.modules.get, self.modules):
                self.apply_to(name, wrapper)
            _state.installed.add(self)

    def apply_to(self, module_name: str, wrapper: Wrapper) -> None:
        """Replace those of the attributes that are in one imported module."""
        for attribute in self.attributes:
            module, _, path = attribute.partition(":")
            if module != module_name:
                continue
            class_name, _, name = path.rpartition(".")
            owner: Any = sys.modules[module]
            if class_name:
                owner = getattr(owner, class_name, None)
            if self.depends_on_version and not hasattr(owner, name):
                continue
            _state.replace(self, owner, name, wrapper)


class Hook:
    """A callback that is registered with Python or a library for as long as the patches last."""

    def __init__(self, register: Callable[[], Undo], *, why: str) -> None:
        self.register = register
        self.why = why

    def install(self) -> None:
        """Register the callback until the last run ends. A second call does nothing."""
        if self in _state.installed:
            return
        with _state.lock:
            if self not in _state.installed:
                _state.require_holder()
                _state.unregister.append(self.register())
                _state.installed.add(self)


@contextmanager
def holding_patches() -> Iterator[None]:
    """Let patches be installed in this block, and undo them when the last such block ends."""
    _state.hold()
    try:
        yield
    finally:
        _state.release()


def keep_patches_while(is_needed: Callable[[], bool]) -> None:
    """Put off undoing the patches, as for a thread that may still call a tool that has a stub."""
    with _state.lock:
        if _state.is_active:
            _state.keepers.append(is_needed)


def are_patches_active() -> bool:
    """Return False if a wrapper that asks has outlived the last run."""
    return _state.is_active


def original_attribute(owner: Any, name: str) -> Any:
    """Return what an attribute was before the current patches replaced it."""
    for replacement in tuple(_state.replacements):
        if replacement.owner is owner and replacement.name == name:
            return replacement.original
    return getattr(owner, name)


def calling_frame() -> FrameType:
    """Return the frame that called a patched function. Call this from its replacement."""
    frame = sys._getframe(2)
    while frame.f_back and frame.f_globals is globals():  # the frame of `_Replacement._switched`
        frame = frame.f_back
    return frame


class _Replacement:
    """One attribute that has been replaced, and what is needed to restore it."""

    def __init__(self, patch: Patch, owner: Any, name: str, wrapper: Wrapper) -> None:
        self.patch, self.owner, self.name = patch, owner, name
        self.original: Any = getattr(owner, name, None)
        self._own_value = vars(owner).get(name, MISSING)  # it may be inherited, or absent
        self._function = self._value = wrapper(self.original, name)
        if isinstance(self._function, FunctionType):
            self._value = self._switched()
        setattr(owner, name, self._value)

    def _switched(self) -> Callable[..., Any]:
        """Return a function like the original that calls the wrapper, until `switch_off`."""

        def patched(*args: Any, **kwargs: Any) -> Any:
            return self._function(*args, **kwargs)

        async def patched_coroutine(*args: Any, **kwargs: Any) -> Any:
            return await self._function(*args, **kwargs)

        is_async = inspect.iscoroutinefunction(self._function)
        return wraps(self.original)(patched_coroutine if is_async else patched)

    def switch_off(self) -> None:
        self._function = self.original

    def is_for(self, patch: Patch, owner: Any, name: str) -> bool:
        return self.patch is patch and self.owner is owner and self.name == name

    def restore(self) -> bool:
        """Put the original back and return True, unless someone has replaced ours meanwhile."""
        if vars(self.owner).get(self.name) is not self._value:
            return False
        if self._own_value is MISSING:
            delattr(self.owner, self.name)
        else:
            setattr(self.owner, self.name, self._own_value)
        return True


class _PatchState:
    """What is patched in this process, and who still needs it. It is also the import hook."""

    def __init__(self) -> None:
        self.lock = threading.RLock()
        self.is_active = False
        self.keepers: list[Callable[[], bool]] = []
        self.installed: set[Patch | Hook] = set()
        self.wrappers: dict[Patch, Wrapper] = {}
        self.replacements: list[_Replacement] = []
        self.unregister: list[Undo] = []
        self._holders = 0
        self._buried: list[_Replacement] = []  # of earlier runs, beneath someone else's wrapper
        self._watcher: threading.Thread | None = None

    def hold(self) -> None:
        with self.lock:
            self._holders += 1
            if not self.is_active:
                self.is_active = True
                sys.meta_path.insert(0, self)

    def require_holder(self) -> None:
        if not self.is_active:
            raise RuntimeError("A patch can be installed only inside `patches.installed()`.")

    def release(self) -> None:
        with self.lock:
            self._holders -= 1
            if self._holders or self._undo_if_unneeded():
                return
            if self._watcher is None or not self._watcher.is_alive():  # a fork ends it
                self._watcher = threading.Thread(target=self._watch_keepers, daemon=True)
                with suppress(RuntimeError):  # Python is exiting
                    Context().run(self._watcher.start)

    def _watch_keepers(self) -> None:
        """Undo the patches once the work that keeps them has ended, unless a new run has begun."""
        seconds = _FIRST_POLL
        while True:
            time.sleep(seconds)
            seconds = min(seconds * 2, _LONGEST_POLL)
            with self.lock:
                if self._holders or self._undo_if_unneeded():
                    self._watcher = None
                    return

    def _undo_if_unneeded(self) -> bool:
        """Undo all patches and return True, unless some work still needs them."""
        self.keepers = [is_needed for is_needed in self.keepers if is_needed()]
        if self.keepers:
            return False
        self.is_active = False
        self.installed.clear()
        self.wrappers.clear()
        with suppress(ValueError):  # the target has put back a copy of the list
            sys.meta_path.remove(self)
        while self.unregister:
            self.unregister.pop()()
        newest_first = reversed([*self._buried, *self.replacements])
        still_buried = [replacement for replacement in newest_first if not replacement.restore()]
        self._buried, self.replacements = still_buried[::-1], []
        return True

    def replace(self, patch: Patch, owner: Any, name: str, wrapper: Wrapper) -> None:
        if any(replacement.is_for(patch, owner, name) for replacement in self.replacements):
            return  # two modules export the same class
        for replacement in self._buried:
            if replacement.is_for(patch, owner, name):
                replacement.switch_off()  # or each call would be intercepted twice
        self.replacements.append(_Replacement(patch, owner, name, wrapper))

    def find_spec(self, name: str, path: Any, target: Any = None) -> ModuleSpec | None:
        """Find a module that has patches as Python would, and have it patched once it has run."""
        if not any(name in patch.modules for patch in tuple(self.wrappers)):
            return None
        spec = PathFinder.find_spec(name, path, target)
        if spec is None or spec.loader is None:
            return None
        loader = spec.loader

        def execute_and_patch(module: Any) -> None:
            del vars(loader)["exec_module"]
            loader.exec_module(module)
            with self.lock:
                for patch, wrapper in tuple(self.wrappers.items()):
                    patch.apply_to(name, wrapper)

        vars(loader)["exec_module"] = execute_and_patch
        return spec


_state = _PatchState()
