"""The model that marks the sentences, and the shape of its reply."""

import os
import re
from typing import Any, Literal

from langchain_core.language_models import BaseChatModel, SimpleChatModel
from langchain_core.messages import BaseMessage
from pydantic import BaseModel, SecretStr

Error = Literal["agreement", "article", "language", "preposition", "spelling", "tense"]

SURE: dict[Error, str] = {
    "agreement": r"\b(he|she|it|brother) (go|have|like|don't)\b|\b(we|they|people) (is|was)\b",
    "article": r"\ba [aeio]|\b(am|is) (student|teacher|doctor)\b",
    "preposition": r"\b(arrived? to|married with|good in|depends? of)\b",
    "spelling": r"\b(becuase|freind|recieve|thnks)\b",
    "tense": r"\b(yesterday|last \w+),? \w+ (go|eat|buy|see)\b",
}
UNSURE: dict[Error, str] = {
    "agreement": r"\b(team|staff) are\b",
    "language": r"[가-힣]|\b(muy|pero|porque)\b",
}


class Feedback(BaseModel):
    errors: list[Error]
    needs_rewrite: bool


class ScriptedTeacher(SimpleChatModel):
    """Finds errors by pattern. It leaves out those that it is unsure of if the prompt says so."""

    @property
    def _llm_type(self) -> str:
        return "scripted"

    def _call(self, messages: list[BaseMessage], *args: Any, **kwargs: Any) -> str:
        instructions, _, sentence = str(messages[-1].content).partition("Sentence:")
        rules = [*SURE.items(), *([] if "unsure" in instructions else UNSURE.items())]
        errors = sorted({error for error, rule in rules if re.search(rule, sentence.lower())})
        needs_rewrite = "language" in errors or len(errors) > 1
        return Feedback(errors=errors, needs_rewrite=needs_rewrite).model_dump_json()


def model() -> BaseChatModel:
    if not (url := os.environ.get("MODEL_URL")):
        return ScriptedTeacher()
    from langchain_openai import ChatOpenAI

    return ChatOpenAI(
        base_url=url,
        model=os.environ["MODEL_NAME"],
        api_key=SecretStr(os.environ.get("MODEL_API_KEY", "unused")),
        temperature=0,
        max_completion_tokens=64,
    )
