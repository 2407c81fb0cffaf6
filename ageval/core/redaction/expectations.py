"""The secrets among the values that a case expects.

A case often names a field in another way than the data does: by a dotted path, as in
`expect: {user.password: ...}`, or beside the value, as in `contains: {key: password, text: ...}`.
"""

from collections.abc import Callable
from typing import Any

# Everything below these keys is data that is compared with the target's, where a key is a path.
_DATA = ("expect", "equals", "world", "args", "when", "values")
# The arguments that say what a check looks for at its `key`.
_SOUGHT = ("text", "pattern", "value", "values", "schema", "sources", "reference")
_EXPECTING = ("expect", "checks")


class ExpectedSecrets:
    """Masks the values that are expected of secret fields, and keeps each with its field's name."""

    def __init__(self, is_secret: Callable[[str, Any], bool], mask: str) -> None:
        self._is_secret, self._mask = is_secret, mask
        self.found: list[tuple[str, Any]] = []

    def mask_case(self, fields: dict[str, Any]) -> dict[str, Any]:
        masked = map_expectations(fields, lambda name, value: self._mask_arguments(value, name))
        if "stubs" in fields:
            masked["stubs"] = self._mask_arguments(fields["stubs"])
        return masked

    def mask_data(self, data: Any) -> Any:
        if isinstance(data, list):
            return [self.mask_data(item) for item in data]
        if isinstance(data, dict):
            return {
                path: self._mask if self.finds(path, item) else self.mask_data(item)
                for path, item in data.items()
            }
        return data

    def _mask_arguments(self, given: Any, name: str = "") -> Any:
        if name in _DATA:
            return self.mask_data(given)
        if isinstance(given, list):
            return [self._mask_arguments(item) for item in given]
        if not isinstance(given, dict):
            return given
        path = given["key"] if isinstance(given.get("key"), str) else ""
        masked = {}
        for inner, item in given.items():
            is_secret = path and inner in _SOUGHT and self.finds(path, item)
            masked[inner] = self._mask if is_secret else self._mask_arguments(item, inner)
        return masked

    def finds(self, path: str, value: Any) -> bool:
        """Return whether a path leads through a secret field, and if so keep the value."""
        names = [name for name in path.split(".") if self._is_secret(name, value)]
        self.found += [(name, value) for name in names]
        return bool(names)


def map_expectations(fields: dict[str, Any], change: Callable[[str, Any], Any]) -> dict[str, Any]:
    """Return a case's fields, with its own and each turn's `expect` and `checks` changed."""
    changed = fields | {name: change(name, fields[name]) for name in _EXPECTING if name in fields}
    if "turns" in fields:
        changed["turns"] = [map_expectations(turn, change) for turn in fields["turns"]]
    return changed
