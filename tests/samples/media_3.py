"""The target and the cases from which the samples with `media` in their names were made."""

import base64
import random

from langchain_core.language_models import FakeListChatModel

PHOTO = base64.b64encode(random.Random(0).randbytes(1600)).decode()
IMAGE = {"type": "image_url", "image_url": {"url": f"data:image/png;base64,{PHOTO}"}}
CASES = [{"id": name, "input": [{"type": "text", "text": name}, IMAGE]} for name in ("dent", "rip")]


def describe(content):
    reply = FakeListChatModel(responses=["damaged"]).invoke([("user", content)])
    return {"seen": reply.content, "photo": content[1]["image_url"]["url"]}
