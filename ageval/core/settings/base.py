"""The base of every table in `ageval.toml`."""

from typing import Any

from pydantic import BaseModel, ConfigDict, Field, model_validator

from ageval.core.errors import suggest

_DELIVERY = ("api_key", "default_headers", "max_retries", "request_timeout", "timeout")


class Table(BaseModel):
    """A table of settings, which refuses a key that it does not know."""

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

    def identity(self) -> list[Any]:
        """All that can change its replies, without the options that only deliver a request."""
        options = {name: value for name, value in self.options.items() if name not in _DELIVERY}
        return [self.model, self.base_url, options]
