"""The link that plants a fault in a call: in what a model is given, or in what a tool returns."""

import copy
import re
from typing import Any

from langchain_core.documents import Document
from langchain_core.messages import BaseMessage, ToolMessage

from ageval.core.compat import current_config
from ageval.core.tools import DECLARATIONS, tool_names
from ageval.environment.injection.fault import EMPTIED, InjectedFault
from ageval.environment.injection.graphs import node_of
from ageval.environment.injection.sentences import without
from ageval.instrument.chain import Interception
from ageval.instrument.requests import Request, amend_request

_NUMBER = re.compile(r"(?<![\w.\\])\d+")
_ONLY_WITH_TOOLS = ("tools", "tool_choice", "parallel_tool_calls")


def inject_into_call(fault: InjectedFault, request: Request) -> Interception:
    if fault.kind == "tool_result" and request.kind != "model" and request.name == fault.tool:
        return _spoilt((yield None), fault.text == EMPTIED)
    if request.arguments is None or node_of(current_config()) != fault.node:
        return (yield None)
    (prompt, *_), options = request.arguments
    if fault.kind == "prompt":
        prompt = _left_out(prompt, fault.text)
    elif fault.kind == "tool_definition":
        options = _withheld(options, fault.tool)
    return (yield amend_request(request, prompt, options))


def _left_out(part: Any, sentence: str) -> Any:
    if isinstance(part, str):
        return without(part, sentence)
    if isinstance(part, list):
        # Providers refuse an empty message or block.
        kept = ((each, _left_out(each, sentence)) for each in part)
        return [new for old, new in kept if _has_text(new) or not _has_text(old)]
    if isinstance(part, dict) and part.get("type") == "text":
        return part | {"text": without(part["text"], sentence)}
    if isinstance(part, BaseMessage) and part.type not in ("ai", "tool"):
        return part.model_copy(update={"content": _left_out(part.content, sentence)})
    return part


def _has_text(part: Any) -> bool:
    text = part.get("text", part) if isinstance(part, dict) else getattr(part, "content", part)
    return bool(text.strip() if isinstance(text, str) else text)


def _withheld(options: dict[str, Any], name: str | None) -> dict[str, Any]:
    tools = [each for each in options.get("tools") or () if tool_names(each) != [name]]
    for at, tool in enumerate(tools):
        for key in (key for key in DECLARATIONS if name in tool_names(tool) and tool.get(key)):
            tools[at] = tool | {key: [each for each in tool[key] if tool_names(each) != [name]]}
    if tools:
        return options | {"tools": tools}
    return {key: value for key, value in options.items() if key not in _ONLY_WITH_TOOLS}


def _spoilt(result: Any, emptied: bool) -> Any:
    if isinstance(result, ToolMessage):
        return result.model_copy(update={"content": _spoilt(result.content, emptied)})
    if isinstance(result, tuple) and len(result) == 2:  # the content, and an artifact
        return _spoilt(result[0], emptied), result[1]
    if emptied:
        return type(result)() if type(result) in (dict, list) else ""
    return _renumbered(result)


def _renumbered(value: Any) -> Any:
    """Each number is one more."""
    if isinstance(value, str):
        return _NUMBER.sub(lambda found: str(int(found[0][:99]) + 1).zfill(len(found[0])), value)
    if isinstance(value, int | float) and not isinstance(value, bool):
        return value + 1
    if isinstance(value, list) or type(value) is tuple:
        return type(value)(map(_renumbered, value))
    if isinstance(value, dict):
        return {key: _renumbered(item) for key, item in value.items()}
    if isinstance(value, Document):
        return value.model_copy(update={"page_content": _renumbered(value.page_content)})
    if fields := getattr(value, "__dict__", None):  # a dataclass or a pydantic model
        vars(value := copy.copy(value)).update(_renumbered(fields))
    return value
