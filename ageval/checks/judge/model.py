"""The model that judges: loading it, and asking it in a way that its server accepts."""

import json
from pathlib import Path
from threading import Lock
from typing import TYPE_CHECKING, Any

from ageval.checks.judge.replies import JudgeReply
from ageval.core.answers import final_text
from ageval.core.compat import reported_settings
from ageval.core.errors import AgevalError, Unscored
from ageval.core.models import load_model, model_profile, with_defaults
from ageval.core.settings import ModelSettings
from ageval.core.values import digest, to_plain

if TYPE_CHECKING:
    from langchain_core.language_models import BaseChatModel

# Where each provider says why a reply ended, and its words for running out of room.
_STOP_REASON_KEYS = ("finish_reason", "stop_reason", "stopReason", "done_reason", "status")
_LENGTH_STOP_REASONS = (
    "length",
    "model_length",
    "max_tokens",
    "model_context_window_exceeded",
    "incomplete",
)


class Judge:
    """The chat model that grades answers. It is loaded when it is first needed.

    It never remembers what a server rejected, so no case's requests depend on another's.
    """

    def __init__(self, source: "ModelSettings | BaseChatModel", root: Path) -> None:
        self._source = source
        self._root = root
        self._models: dict[bool, BaseChatModel] = {}  # by whether its temperature is set to zero
        self._lock = Lock()
        name = getattr(source, "model_name", None) or getattr(source, "model", None)
        self.name = name if isinstance(name, str) else type(source).__name__
        self.identity = ""  # set on loading; it changes when the same name stands for another judge

    def load(self, zero_temperature: bool = True) -> "BaseChatModel":
        """Return the model, by default at temperature 0 if it takes one and none is set."""
        with self._lock:
            if zero_temperature not in self._models:
                defaults = {"temperature": 0} if zero_temperature else {}
                self._models[zero_temperature] = self._build_model(defaults)
                self.identity = self._compute_identity(self._models[True])
            return self._models[zero_temperature]

    def ask(self, instructions: str, data: str, schema: dict[str, Any]) -> JudgeReply:
        """Return the model's reply, asking again with no temperature if its server rejects one."""
        messages = [("system", instructions), ("human", data)]
        try:
            return _invoke(self.load(), messages, schema)
        except Exception as error:  # not every reasoning model can be told by its name
            if "temperature" not in str(error).lower():
                raise
        return _invoke(self.load(zero_temperature=False), messages, schema)

    def _build_model(self, defaults: dict[str, Any]) -> "BaseChatModel":
        if not isinstance(self._source, ModelSettings):
            return with_defaults(self._source, **defaults)
        try:
            return load_model(self._source, self._root, **defaults)
        except AgevalError as error:
            raise AgevalError(f"[judge] {error}") from error

    def _compute_identity(self, model: "BaseChatModel") -> str:
        """Return a digest of the judge's settings, and of the file that defines it if one does."""
        if not isinstance(self._source, ModelSettings):
            return digest(to_plain([self.name, reported_settings(model)]))
        code = None
        if ".py:" in self.name:
            stem = self.name.partition(".py:")[0]
            code = (self._root / f"{stem}.py").read_text("latin-1")  # which takes any bytes
        return digest(to_plain([self._source, code]))


def _invoke(
    model: "BaseChatModel", messages: list[tuple[str, str]], schema: dict[str, Any]
) -> JudgeReply:
    """Ask for structured output, and for text if the model, its server or a recording has none."""
    if model_profile(model).get("structured_output") is False:
        return _to_reply(model.invoke(messages))
    try:
        structured: Any = model.with_structured_output(schema, include_raw=True, strict=True)
        # LangChain's own parser completes broken JSON, which can invent a score.
        return _to_reply(structured.invoke(messages)["raw"])
    except Exception as structured_error:
        try:
            return _to_reply(model.invoke(messages))
        except Unscored as text_error:
            # If a recording has neither request, the first is the one that it should have had.
            if isinstance(structured_error, Unscored):
                raise structured_error from None
            raise text_error from None


def _to_reply(message: Any) -> JudgeReply:
    """Return a message's text, or the arguments of its tool calls if it answered with those."""
    arguments = [json.dumps(call["args"], ensure_ascii=False) for call in message.tool_calls]
    stop_reasons = [str(message.response_metadata.get(key)).lower() for key in _STOP_REASON_KEYS]
    is_truncated = any(reason in _LENGTH_STOP_REASONS for reason in stop_reasons)
    # The arguments of a truncated call have been completed by guessing.
    if arguments and not is_truncated:
        return JudgeReply("\n".join(arguments))
    return JudgeReply(final_text(message.content), is_truncated)
