"""The target of `recording-2.jsonl`. Its requests and its tool must never change."""

import os
from datetime import datetime
from uuid import uuid4

import httpx
from langchain_core.language_models import SimpleChatModel
from langchain_core.tools import tool


class Scripted(SimpleChatModel):
    _llm_type = property(lambda _: "scripted")
    top_k: int = 0

    def _call(self, messages, *_, **__):
        return f"{os.environ['SAMPLE_LIVE']} {messages[0].content.split()[-1]}"


@tool
def fee(order: str):
    """The fee for an order."""
    return {"fee": 5, "from": os.environ["SAMPLE_LIVE"]}


def answer(url):
    ticket = str(uuid4())
    reply = Scripted(top_k=3).invoke(f"It is {datetime.now().isoformat()}. Take {ticket}").content
    body = {"model": "m", "messages": [{"role": "user", "content": "hello"}], "stream": True}
    return {
        "model": reply.replace(ticket, "the ticket"),
        "tool": fee.invoke("A1"),
        "events": httpx.post(f"{url}/v1/chat/completions", json=body).text.count("data: "),
        "has_key": bool(os.environ.get("MISTRAL_API_KEY")),
    }
