"""The `[targets.NAME]` tables."""

from typing import Any

from pydantic import Field

from ageval.settings.base import Table


class TargetSettings(Table):
    graph: str | None = None
    config: dict[str, Any] = Field(default_factory=dict)
    context: dict[str, Any] = Field(default_factory=dict)
    env: dict[str, str] | str = Field(default_factory=dict)  # variables, or the path of a file
