"""Loading the chat model that a judge, a prompt target or a probe names."""

import os
import re
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ageval.core.errors import AgevalError, describe_error, import_extra
from ageval.core.references import import_object, loading_error, parse_reference
from ageval.core.settings import ModelSettings
from ageval.core.values import lookup

if TYPE_CHECKING:
    from langchain_core.language_models import BaseChatModel

# Providers that share their name with a module, which must not be taken for the user's own.
_PROVIDERS = frozenset(
    {"anthropic", "baseten", "bedrock", "cohere", "deepseek", "fireworks", "groq", "huggingface"}
    | {"langsmith", "litellm", "mistralai", "nvidia", "ollama", "openai", "openrouter"}
    | {"perplexity", "together", "xai"}
)
# Their clients insist on a key even where the server wants none.
_KEY_VARIABLES = {"openai": "OPENAI_API_KEY", "anthropic": "ANTHROPIC_API_KEY"}
# Reasoning models that refuse a temperature, and that may have no profile to say so.
_NO_TEMPERATURE = re.compile(r"(o\d|gpt-5(?!-chat))(-|$)", re.I)


def load_model(settings: ModelSettings, root: Path, **defaults: Any) -> "BaseChatModel":
    """The model of `provider:name` or `file.py:name`. What the user set outranks `defaults`."""
    if _is_users_own(settings.model, root):
        return with_defaults(_own_model(settings, root), **defaults)
    model = _provided_model(settings, defaults)
    taken = _taken(model, defaults)
    return model if taken == defaults else _provided_model(settings, taken)


def with_defaults(model: "BaseChatModel", **defaults: Any) -> "BaseChatModel":
    """The model, or a copy of it with those of `defaults` that it has and was not given."""
    unset = type(model).model_fields.keys() - model.model_fields_set
    update = {name: value for name, value in _taken(model, defaults).items() if name in unset}
    return model.model_copy(update=update) if update else model


def model_profile(model: "BaseChatModel") -> dict[str, Any]:
    """What LangChain knows that the model can do. Before its version 1, nothing."""
    return getattr(model, "profile", None) or {}


def _taken(model: "BaseChatModel", defaults: dict[str, Any]) -> dict[str, Any]:
    """The defaults, without a temperature if the model is known to refuse one."""
    by_name = not _NO_TEMPERATURE.match(str(getattr(model, "model_name", "")))
    thinks = lookup(getattr(model, "thinking", None), "type") in ("enabled", "adaptive")
    takes_one = model_profile(model).get("temperature", by_name) and not thinks
    return {name: value for name, value in defaults.items() if takes_one or name != "temperature"}


def _is_users_own(text: str, root: Path) -> bool:
    module, colon, _ = text.partition(":")
    if not colon or module in _PROVIDERS:
        return text.endswith(".py")
    if not module.isidentifier():
        return any(mark in module for mark in "./\\")
    places = [top / name for top in (root, root / "src") for name in (module, f"{module}.py")]
    drive = len(module) == 1
    return drive or any(place.exists() for place in places) or find_spec(module) is not None


def _own_model(settings: ModelSettings, root: Path) -> "BaseChatModel":
    from langchain_core.language_models import BaseChatModel

    reference = parse_reference(settings.model)
    found = import_object(reference, root)
    options = _options(settings)
    if isinstance(found, BaseChatModel):
        if options or reference.arguments:
            raise AgevalError(
                f"{settings.model} is a finished model, so it takes no base_url, options or "
                "arguments. Remove them, or name a function that builds the model."
            )
    elif callable(found):
        arguments, keywords = reference.arguments or ([], {})
        try:
            found = found(*arguments, **{**keywords, **options})
        except Exception as error:
            raise loading_error(f"Building the model {settings.model} failed", error) from error
    if not isinstance(found, BaseChatModel):
        raise AgevalError(
            f"{settings.model} gives a {type(found).__name__}. Name a LangChain chat model, "
            "or a function that returns one."
        )
    return found


def _provided_model(settings: ModelSettings, defaults: dict[str, Any]) -> "BaseChatModel":
    purpose = f"The model {settings.model!r}"
    chat_models = import_extra("langchain.chat_models", "models", purpose)
    options = {**defaults, **_options(settings)}
    variable = _KEY_VARIABLES.get(settings.model.partition(":")[0])
    if settings.base_url and variable and not os.environ.get(variable):
        options.setdefault("api_key", "unused")
    try:
        model: BaseChatModel = chat_models.init_chat_model(settings.model, **options)
    except Exception as error:  # each provider has its own exceptions for a missing key
        cause = describe_error(error).partition("\n\n")[0].rstrip(". ")
        raise AgevalError(
            f"{purpose} cannot be loaded: {cause}. A model is written provider:name, such as "
            "openai:gpt-4o-mini (with base_url for a local server), or file.py:name."
        ) from error
    return model


def _options(settings: ModelSettings) -> dict[str, Any]:
    return {**settings.options, **({"base_url": settings.base_url} if settings.base_url else {})}
