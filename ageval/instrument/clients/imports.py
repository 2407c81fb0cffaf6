"""Acting on a library once it is imported, so that one that a target never uses is never loaded."""

import sys
from collections.abc import Callable, Mapping
from importlib.machinery import ModuleSpec, PathFinder
from typing import Any

Action = Callable[[Any], None]  # takes the module


def when_imported(actions: Mapping[str, Action]) -> None:
    """Give each named module to its action: now if it is loaded, and else as it is."""
    for name in actions.keys() & sys.modules.keys():
        actions[name](sys.modules[name])
    sys.meta_path.insert(0, _Finder(actions))


class _Finder:
    """Finds the named modules as Python does, and adds their action to their loading."""

    def __init__(self, actions: Mapping[str, Action]) -> None:
        self._actions = actions

    def find_spec(self, name: str, path: Any, target: Any = None) -> ModuleSpec | None:
        spec = PathFinder.find_spec(name, path, target) if name in self._actions else None
        if spec is None or spec.loader is None:
            return None
        load = spec.loader.exec_module

        def load_and_act(module: Any) -> None:
            load(module)
            self._actions[name](module)

        vars(spec.loader)["exec_module"] = load_and_act
        return spec
