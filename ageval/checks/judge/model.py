"""The model that judges: loading it, and asking it in a way that its server accepts."""

import json
from pathlib import Path
from threading import Lock
from typing import TYPE_CHECKING, Any

from ageval.checks.judge.replies import Reply
from ageval.core.answers import final_text
from ageval.core.compat import reported_settings
from ageval.core.errors import AgevalError, Unscored
from ageval.core.models import load_model, model_profile, with_defaults
from ageval.core.settings import ModelSettings
from ageval.core.values import digest, to_plain

if TYPE_CHECKING:
    from langchain_core.language_models import BaseChatModel

_Messages = list[tuple[str, str]]
# Where each provider says why a reply ended, and its words for running out of room.
_ENDINGS = ("finish_reason", "stop_reason", "stopReason", "done_reason", "status")
_CUT_OFF = ("length", "model_length", "max_tokens", "model_context_window_exceeded", "incomplete")


class Judge:
    """The chat model that grades answers, loaded on first need.

    It never remembers what a server refused, so no case's requests depend on another's.
    """

    def __init__(self, source: "ModelSettings | BaseChatModel", root: Path) -> None:
        self._source = source
        self._root = root
        self._models: dict[bool, BaseChatModel] = {}
        self._lock = Lock()
        self.name = _name_of(source)
        self.identity = ""  # changes when the same name stands for another judge

    def load(self, cold: bool = True) -> "BaseChatModel":
        """The model; if `cold`, at temperature 0 where it takes one."""
        with self._lock:
            if cold not in self._models:
                self._models[cold] = self._build(**{"temperature": 0} if cold else {})
                self.identity = self._identify(self._models[True])
            return self._models[cold]

    def ask(self, instructions: str, data: str, schema: dict[str, Any]) -> Reply:
        messages = [("system", instructions), ("human", data)]
        try:
            return _ask(self.load(), messages, schema)
        except Exception as error:  # not every reasoning model can be told by its name
            if "temperature" not in str(error).lower():
                raise
        return _ask(self.load(cold=False), messages, schema)

    def _build(self, **defaults: Any) -> "BaseChatModel":
        if not isinstance(self._source, ModelSettings):
            return with_defaults(self._source, **defaults)
        try:
            return load_model(self._source, self._root, **defaults)
        except AgevalError as error:
            raise AgevalError(f"[judge] {error}") from error

    def _identify(self, model: "BaseChatModel") -> str:
        if not isinstance(self._source, ModelSettings):
            return digest(to_plain([self.name, reported_settings(model)]))
        stem, is_file, _ = self.name.partition(".py:")
        code = (self._root / f"{stem}.py").read_text("latin-1") if is_file else None
        return digest(to_plain([self._source, code]))


def _name_of(source: "ModelSettings | BaseChatModel") -> str:
    name = getattr(source, "model_name", None) or getattr(source, "model", None)
    return name if isinstance(name, str) else type(source).__name__


def _ask(model: "BaseChatModel", messages: _Messages, schema: dict[str, Any]) -> Reply:
    """Ask for structured output, and for text if the model, its server or a recording has none."""
    if model_profile(model).get("structured_output") is False:
        return _reply(model.invoke(messages))
    try:
        structured: Any = model.with_structured_output(schema, include_raw=True, strict=True)
        # LangChain's own reading completes broken JSON, which can invent a score.
        return _reply(structured.invoke(messages)["raw"])
    except Exception as error:
        try:
            return _reply(model.invoke(messages))
        except Unscored as miss:
            raise (error if isinstance(error, Unscored) else miss) from None


def _reply(message: Any) -> Reply:
    called = [json.dumps(call["args"], ensure_ascii=False) for call in message.tool_calls]
    endings = (str(message.response_metadata.get(key)).lower() for key in _ENDINGS)
    is_cut = any(ending in _CUT_OFF for ending in endings)
    if called and not is_cut:  # the arguments of a cut-off call have been completed by guessing
        return Reply("\n".join(called))
    return Reply(final_text(message.content), is_cut)
