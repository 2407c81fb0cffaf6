"""A prompt and a model as a target, so that two prompts can be diffed with no graph."""

import inspect
import re
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

from langchain_core.messages import BaseMessage, HumanMessage, SystemMessage, convert_to_messages
from langchain_core.runnables import Runnable

from ageval.core.answers import final_text
from ageval.core.cases import Case
from ageval.core.errors import AgevalError, suggest
from ageval.core.models import load_model
from ageval.core.references import import_object, parse_reference
from ageval.core.settings import ModelSettings, TargetSettings
from ageval.core.values import to_plain
from ageval.targets.base import Conversation, Ending, Target, refuse_graph_fields
from ageval.targets.event_loop import wait_for
from ageval.targets.templates import PLACEHOLDER, as_text, paths_in, value_of

Builder = Callable[[Any], Any]  # from an input to text, messages or a LangChain prompt value

_BUILDER = re.compile(r"..+:[^\W\d]\w*(?:\.\w+)*\s*(\(.*\))?|.+\.py", re.DOTALL)


class PromptTarget(Target):
    """A template or a function that builds messages, and the model that answers them."""

    def __init__(self, settings: TargetSettings, root: Path) -> None:
        prompt = settings.prompt or ""
        if _BUILDER.fullmatch(prompt):
            self._build = _users_builder(prompt, root)
        else:
            self._build = _template_builder(_read(prompt, root), prompt)
        model = ModelSettings(
            model=settings.model or "", base_url=settings.base_url, options=settings.options
        )
        self._model = load_model(model, root)

    def start(self, case: Case) -> Conversation:
        refuse_graph_fields(case)
        return Conversation(partial(self._send, []))

    def _send(self, messages: list[BaseMessage], given: Any) -> Ending:
        built = _messages_of(self._build(given))
        # Instructions and examples come once: a later turn adds only what the user says.
        messages += built[-1:] if messages else built
        messages.append(self._model.invoke(list(messages)))
        refusal = messages[-1].additional_kwargs.get("refusal")
        return Ending(messages[-1] if refusal else final_text(messages[-1].content))


def _messages_of(built: Any) -> list[BaseMessage]:
    if inspect.isawaitable(built):
        built = wait_for(built)
    if built is None or isinstance(built, BaseMessage | dict):
        what = "nothing" if built is None else f"one {type(built).__name__}"
        raise TypeError(f"the prompt's function returned {what}; return text or a list of messages")
    return [HumanMessage(built)] if isinstance(built, str) else convert_to_messages(built)


def _read(name: str, root: Path) -> str:
    try:
        text = (root / name).read_text(encoding="utf-8-sig")
    except UnicodeDecodeError:
        raise AgevalError(f"The prompt {name} is not UTF-8. Save it as UTF-8.") from None
    except (OSError, ValueError) as error:
        near = [each.name for each in (root / name).parent.glob("*") if each.is_file()]
        raise AgevalError(
            f"The prompt file {name!r} cannot be read. Name a text file, or a function as "
            f"file.py:name. {suggest(Path(name).name, near)}"
        ) from error
    if not text.strip():
        raise AgevalError(f"The prompt {name} is empty. Write the prompt in it.")
    return text.removesuffix("\n")


def _template_builder(template: str, name: str) -> Builder:
    place = f"The prompt {name}"
    if not paths_in(template, ["input"], place):
        return lambda given: [SystemMessage(template), HumanMessage(as_text(to_plain(given)))]

    def fill(given: Any) -> str:
        values = {"input": to_plain(given)}
        return PLACEHOLDER.sub(lambda m: as_text(value_of(m["path"], values, place)), template)

    return fill


def _users_builder(text: str, root: Path) -> Builder:
    reference = parse_reference(text)
    found = import_object(reference, root)
    if isinstance(found, str):
        return _template_builder(found, text)
    if isinstance(found, Runnable):
        return found.invoke
    if not callable(found):
        raise AgevalError(
            f"{text} is no prompt: its type is {type(found).__name__}. Name text, a LangChain "
            "prompt template, or a function of the input that returns text or messages."
        )
    arguments, keywords = reference.arguments or ([], {})
    return partial(found, *arguments, **keywords)
