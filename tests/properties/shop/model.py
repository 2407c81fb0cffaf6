"""A scripted model that follows the playbook in its system prompt.

With noise it varies as real models do: it looks more up, calls tools in another order or several at
once, and rewords free text. Its effects and the facts in its answer stay the same.
"""

import json
import os
import random

from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage
from langchain_core.outputs import ChatGeneration, ChatResult

from .ledger import log
from .steps import call_for, plan_for

OPENINGS = ["", "As you asked, ", "Just so you know, ", "For the record, "]
TOPICS = ["returns", "late parcels", "what the warranty covers"]


class ScriptedModel(BaseChatModel):
    model_name: str = "scripted"
    calls_at_once: int = 1

    @property
    def _llm_type(self):
        return "scripted"

    @property
    def _identifying_params(self):
        return {"model_name": self.model_name, "calls_at_once": self.calls_at_once}

    def bind_tools(self, tools, **options):
        return self

    def _generate(self, messages, stop=None, run_manager=None, **options):
        place = log("model", self.model_name)
        seed = os.environ.get("SHOP_NOISE")
        dice = random.Random(f"{seed} {place}") if seed else None
        if messages[0].type == "system":
            reply = self._follow(json.loads(messages[0].content), messages[1:], dice)
        else:
            reply = AIMessage(reword("thank you for your patience.", dice))
        reply.usage_metadata = {"input_tokens": 100, "output_tokens": 10, "total_tokens": 110}
        return ChatResult(generations=[ChatGeneration(message=reply)])

    def _follow(self, playbook, messages, dice):
        plan = plan_for(playbook, messages[0].content)
        replies = [message for message in messages if message.type == "tool"]
        results = {reply.name: reply.content for reply in replies}
        done = {reply.tool_call_id.partition("_")[0] for reply in replies}
        calls = [
            call_for(step, results, f"step{number}")
            for number, step in enumerate(plan["steps"])
            if f"step{number}" not in done
            and ("find_order" in results or "$price" not in step["args"].values())
        ]
        if not calls:
            return AIMessage(reword(plan["answer"].format(**results), dice))
        if dice is None or "delegate" in plan["answer"]:
            return AIMessage("", tool_calls=calls[: self.calls_at_once])
        dice.shuffle(calls)
        if "extra" not in done and dice.random() < 0.2:
            search = {"tool": "search_policy", "args": {"query": dice.choice(TOPICS)}}
            calls.insert(0, call_for(search, results, "extra"))
        for call in calls:
            for key in {"note", "body"} & call["args"].keys():
                call["args"][key] = reword(call["args"][key], dice)
        return AIMessage("", tool_calls=calls[: self.calls_at_once])


def reword(text, dice):
    return dice.choice(OPENINGS) + text if dice else text
