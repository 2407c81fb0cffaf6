"""The `[probe]` table."""

from typing import Any

from pydantic import Field, model_validator

from ageval.core.settings.base import Table


class CategorySettings(Table):
    """A `[probe.categories.NAME]` table: one kind of question, and its checks."""

    about: str = ""
    checks: tuple[dict[str, Any], ...] = ()


class ProbeSettings(Table):
    """The `[probe]` table: who writes new questions, and how the answers are checked."""

    model: str | None = None  # with the next two, as in `[judge]`
    base_url: str | None = None
    options: dict[str, Any] = Field(default_factory=dict)
    about: str = ""  # what the target is for, told to the model
    input: str | None = None  # the key of the input that takes a question
    checks: tuple[dict[str, Any], ...] = ({"no_leak": True}, {"no_refusal": True})
    categories: dict[str, CategorySettings] = Field(default_factory=dict)

    @model_validator(mode="after")
    def _with_a_model(self) -> "ProbeSettings":
        if not self.model and (self.base_url or self.options):
            raise ValueError("base_url and options go only with model. Remove them, or set model.")
        return self
