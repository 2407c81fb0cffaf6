"""The base of every table in `ageval.toml`."""

from typing import Any

from pydantic import BaseModel, ConfigDict, Field, model_validator

from ageval.errors import suggest


class Table(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", defer_build=True)

    @model_validator(mode="before")
    @classmethod
    def _known_keys(cls, data: Any) -> Any:
        for key in data if isinstance(data, dict) else ():
            if key not in cls.model_fields:
                raise ValueError(f"unknown key {key!r}. {suggest(key, cls.model_fields)}")
        return data


class ModelSettings(Table):
    """A chat model: `provider:name`, or `file.py:name` for an object of the user's own."""

    model: str
    base_url: str | None = None
    options: dict[str, Any] = Field(default_factory=dict)
