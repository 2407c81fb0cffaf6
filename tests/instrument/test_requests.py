"""What reaches each provider when `mutate` amends a call."""

import json

import pytest

from ageval import Case
from tests.environment.cassette.test_matching import anthropic, bedrock, gemini, ollama
from tests.instrument.provider import KEY, package
from tests.instrument.scripted import line_of
from tests.workflows.mutate import till


def openai(url):
    return package("langchain_openai").ChatOpenAI(model="m", base_url=url, api_key=KEY)


@pytest.mark.parametrize("make", [openai, anthropic, gemini, bedrock, ollama])
def test_one_sentence_or_one_tool_is_missing_on_the_wire(studio, provider, make):
    model = make(provider.url).bind_tools([till.find_order, till.escalate])
    messages = [("system", "Be kind. Be quick."), ("user", "Hello")]
    provider.text = "Hello"
    graph = line_of(lambda _: {"messages": [model.invoke(messages)]})
    case = Case(id="a", input={"messages": [("user", "Hello")]}, checks=[{"contains": "Hello"}])
    # The provider's reply always asks for `find`, which a plain function might answer.
    till.mutated(studio.folder, graph, [case], settings={"read_only_tools": ["find"]})
    parts = ["Be kind.", "Be quick.", "find_order", "escalate"]
    lacking = {tuple(p for p in parts if p not in json.dumps(each)) for each in provider.heard}
    assert lacking == {(), *((part,) for part in parts)}
