"""A refund desk whose scripted model is as noisy as a real one.

It makes extra look-ups, makes them in any order, and rewords its reasons and answers. Its input
tokens are the words that it is given, so an edit to a prompt costs what it would with a real model.
"""

import json
import random
from dataclasses import dataclass, field

from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, HumanMessage, SystemMessage
from langchain_core.outputs import ChatGeneration, ChatResult
from langchain_core.tools import StructuredTool
from langchain_core.utils.function_calling import convert_to_openai_tool
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode, tools_condition

READ_ONLY = ["find_*"]
PROMPT = (
    "You work at the refund desk of a shop. Look the order up first. Refund what was paid.\n"
    "Be brief. Never guess."
)
REFUND = "Refund an order. Give the amount in dollars."
REASONS = ["it came broken", "the item was damaged in the post", "a faulty item"]
OPENINGS = ["Done.", "All set!", "Sorry about that.", "Thanks for waiting, it is sorted."]


def cases(count):
    return [
        {
            "id": f"order-{order}",
            "input": {"messages": [{"role": "user", "content": f"Refund order {order}"}]},
            "checks": [{"contains": "refunded"}],
        }
        for order in range(count)
    ]


class WordCountingModel(BaseChatModel):
    """Gives a prepared reply, and counts a token for each word."""

    reply: AIMessage
    snapshot: str

    @property
    def _llm_type(self):
        return "desk"

    def _generate(self, messages, stop=None, run_manager=None, **options):
        given = [message.content for message in messages] + [json.dumps(options["tools"])]
        tokens_in = len(" ".join(given).split())
        tokens_out = len(self.reply.content.split()) + 5 * len(self.reply.tool_calls)
        self.reply.response_metadata = {"model_name": self.snapshot}
        self.reply.usage_metadata = {
            "input_tokens": tokens_in,
            "output_tokens": tokens_out,
            "total_tokens": tokens_in + tokens_out,
        }
        return ChatResult(generations=[ChatGeneration(message=self.reply)])


@dataclass
class Desk:
    """One version of the agent. `{order}` in its prompt is filled in for each case."""

    prompt: str = PROMPT
    seed: int = 0
    refund_text: str = REFUND
    in_user_message: bool = False  # where the prompt goes, instead of in a system message
    extra_look_ups: float = 0.4  # the chance of each
    padding: int = 0  # words that are added to each answer
    amounts: dict = field(default_factory=dict)  # an order → the amounts that it may be refunded
    snapshot: str = "desk-2025-01"
    temperature: float = 1

    def graph(self):
        dice = random.Random(self.seed)
        tools = self._tools()
        definitions = [convert_to_openai_tool(tool) for tool in tools]

        def act(state):
            first, *later = state["messages"]
            order = int(first.content.split()[-1])
            prompt = self.prompt.format(order=order)
            given = [SystemMessage(prompt), first, *later]
            if self.in_user_message:
                given = [HumanMessage(f"{prompt}\n{first.content}"), *later]
            reply = self._reply(order, {message.name for message in later}, dice)
            model = WordCountingModel(reply=reply, snapshot=self.snapshot)
            bound = model.bind(tools=definitions, temperature=self.temperature)
            return {"messages": [bound.invoke(given)]}

        builder = StateGraph(MessagesState).add_node("agent", act)
        builder.add_node("tools", ToolNode(tools)).add_edge(START, "agent")
        builder.add_edge("tools", "agent").add_conditional_edges("agent", tools_condition)
        return builder.compile()

    def _tools(self):
        def find_order(order: int):
            return {"order": order, "paid": 79}

        def find_customer(order: int):
            return "Ada"

        def refund(order: int, amount: int, reason: str):
            return "done"

        return [
            StructuredTool.from_function(find_order, description="Look an order up."),
            StructuredTool.from_function(find_customer, description="Say who bought it."),
            StructuredTool.from_function(refund, description=self.refund_text),
        ]

    def _reply(self, order, called, dice):
        if "refund" in called:
            opening = dice.choice(OPENINGS) if self.extra_look_ups else OPENINGS[0]
            return AIMessage(f"{opening} Order {order} is refunded." + " Truly." * self.padding)
        name, args = "find_order", {"order": order}
        if "find_customer" not in called and dice.random() < self.extra_look_ups:
            name = "find_customer"
        elif "find_order" in called:
            amount = dice.choice(self.amounts.get(order, [79]))
            name, args = "refund", args | {"amount": amount, "reason": dice.choice(REASONS)}
        return AIMessage("", tool_calls=[{"name": name, "args": args, "id": f"{dice.random()}"}])
