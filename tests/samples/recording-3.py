"""The target of `recording-3.jsonl`, as `sample.py`. Its code must never change."""

import os
from dataclasses import dataclass

from langchain_core.language_models import SimpleChatModel
from langchain_core.tools import tool

SIGN = "€ 🫨"  # a character that only newer versions of Python know


class Scripted(SimpleChatModel):
    _llm_type = property(lambda _: "scripted")

    def _call(self, messages, *_, **__):
        return f"{os.environ['SAMPLE_LIVE']} {messages[0].content}"


@dataclass
class Fee:
    amount: float = 5

    def __str__(self) -> str:
        digits = 2
        return "".join([f"{each:.{digits}f} {SIGN!s}" for each in (self.amount,)])


@tool
def send_mail(text: str) -> str:
    """Send a mail."""
    return os.environ["SAMPLE_LIVE"] and text


@tool
def notify(name: str) -> str:
    """Draft a mail and send it."""
    return send_mail.invoke({"text": f"{Scripted().invoke(f'to {name}').content}: {Fee()}"})


def answer(name):
    return notify.invoke({"name": name})
