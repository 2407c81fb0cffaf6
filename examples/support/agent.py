"""A shop's support agent: a prompt, five tools, and a memory of the latest turns."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import yaml
from langchain.agents import create_agent
from langchain.agents.middleware import ModelRequest, ModelResponse, wrap_model_call
from langchain_core.runnables import Runnable
from scripted import chat_model
from tools import TOOLS

HERE = Path(__file__).parent
PROMPT = (HERE / "prompts" / "system.md").read_text(encoding="utf-8")
SETTINGS = yaml.safe_load((HERE / "settings.yaml").read_text(encoding="utf-8"))


@wrap_model_call
def forget_old_turns(
    request: ModelRequest, call_model: Callable[[ModelRequest], ModelResponse]
) -> ModelResponse:
    turns = [place for place, each in enumerate(request.messages) if each.type == "human"]
    oldest = turns[-SETTINGS["remembered_turns"] :][0]
    return call_model(request.override(messages=request.messages[oldest:]))


def build() -> Runnable[Any, Any]:
    model = chat_model(**SETTINGS["model"])
    agent = create_agent(model, TOOLS, system_prompt=PROMPT, middleware=[forget_old_turns])
    return agent.with_config(recursion_limit=SETTINGS["recursion_limit"])
