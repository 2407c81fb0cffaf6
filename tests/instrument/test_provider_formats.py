"""What checks read in replies of real clients. A scripted provider on loopback gives each reply."""

import json

import pytest

from ageval import Case
from tests.instrument import provider as providers
from tests.instrument.provider import KEY, package
from tests.instrument.scripted import first, line_of
from tests.instrument.test_http_calls import CLIENTS, graph_of, openai_client
from tests.support import OLD_LANGGRAPH

QUERY = {"query": "weather"}
streaming = pytest.mark.parametrize("streamed", [False, True], ids=["whole", "streamed"])


def script(monkeypatch, path, write):
    """Have the provider answer at a path with `write(streamed)`."""
    monkeypatch.setitem(providers.DIALECTS, path, lambda text, calls, streamed: write(streamed))


def cases(*checks):
    return [Case(id="a", input={"messages": [("user", "hello")]}, checks=checks)]


def text_item(text, **fields):
    content = [{"type": "output_text", "text": text, "annotations": []}]
    return {"type": "message", "id": text, "role": "assistant", "content": content, **fields}


def responses(*items):
    def write(streamed):
        whole = {"id": "r", "created_at": 1, "model": "gpt-4o-mini", "output": items}
        whole["usage"] = {"input_tokens": 3, "output_tokens": 4, "total_tokens": 7}
        events = []
        for index, item in enumerate(items):
            place = {"output_index": index, "content_index": 0, "item_id": item["id"]}
            events.append({"type": "response.output_item.added", "item": item, **place})
            for part in item.get("content", ()):
                delta = {"type": "response.output_text.delta", "delta": part["text"]}
                events.append(delta | place)
        return [*events, {"type": "response.completed", "response": whole}] if streamed else whole

    return write


def anthropic(*blocks):
    def write(streamed):
        head = {"id": "m", "type": "message", "role": "assistant", "model": "m", "content": []}
        head["usage"] = {"input_tokens": 3, "output_tokens": 4}
        events = [{"type": "message_start", "message": head}]
        for index, block in enumerate(blocks):
            begun = block | {"input": {}} if "input" in block else block
            events.append({"type": "content_block_start", "index": index, "content_block": begun})
            for piece in providers.halves(json.dumps(block["input"])) if "input" in block else ():
                delta = {"type": "input_json_delta", "partial_json": piece}
                events.append({"type": "content_block_delta", "index": index, "delta": delta})
        return events if streamed else head | {"content": blocks}

    return write


def gemini(*parts, **beside):
    def write(streamed):
        def reply(*some):
            return {"candidates": [{"content": {"role": "model", "parts": some}, **beside}]}

        return list(map(reply, parts)) if streamed else reply(*parts)

    return write


def interactions(*steps):
    def write(streamed):
        events = []
        for index, step in enumerate(steps):
            begun = step | {"arguments": {}} if "arguments" in step else step
            events.append({"event_type": "step.start", "index": index, "step": begun})
            if "arguments" in step:
                delta = {"type": step["type"], "arguments": step["arguments"]}
                events.append({"event_type": "step.delta", "index": index, "delta": delta})
        return events if streamed else {"id": "i", "status": "completed", "steps": steps}

    return write


def interact(url, system, is_async, streamed, _open=[]):  # noqa: B006
    _open.append(package("google.genai").Client(api_key=KEY, http_options={"base_url": url}))
    return _open[-1].interactions.create(model="m", input="hello", stream=streamed)


def anthropic_beta(url, system, is_async, streamed):
    create = package("anthropic").Anthropic(base_url=url, api_key=KEY).beta.messages.create
    return create(model="m", max_tokens=9, messages=[], stream=streamed)


CALLERS = CLIENTS | {"anthropic": anthropic_beta, "interactions": interact}
HI = {"type": "text", "text": "hi"}
PATHS = {
    "responses": "/responses",
    "anthropic": "/messages",
    "google": "enerateContent",
    "interactions": "/interactions",
}
HOSTED = [
    (
        "responses",
        responses(
            {"type": "web_search_call", "id": "w", "action": QUERY},
            {
                "type": "mcp_call",
                "id": "p",
                "name": "pay",
                "arguments": '{"sum": 7}',
                "status": "failed",
            },
            {"type": "code_interpreter_call", "id": "c", "code": "1", "outputs": []},
            {"type": "shell_call", "id": "s", "call_id": "for the client", "action": {}},
            text_item("hi"),
        ),
        [
            ("web_search", QUERY, None, False),
            ("pay", {"sum": 7}, None, True),
            ("code_interpreter", {"code": "1"}, [], False),
        ],
    ),
    (
        "anthropic",
        anthropic(
            {"type": "server_tool_use", "id": "w", "name": "web_search", "input": QUERY},
            {"type": "mcp_tool_use", "id": "p", "name": "pay", "input": {"sum": 7}},
            {"type": "web_search_tool_result", "tool_use_id": "w", "content": []},
            {"type": "mcp_tool_result", "tool_use_id": "p", "content": [HI], "is_error": False},
            HI,
        ),
        [("web_search", QUERY, [], False), ("pay", {"sum": 7}, [HI], False)],
    ),
    (
        "google",
        gemini(
            {"executableCode": {"code": "1", "language": "PYTHON"}},
            {"codeExecutionResult": {"outcome": "OUTCOME_OK", "output": "1"}},
            {"text": "hi"},
            groundingMetadata={"webSearchQueries": ["weather"]},
        ),
        [
            ("code_interpreter", {"code": "1", "language": "PYTHON"}, "1", False),
            ("google_search", {"queries": ["weather"]}, None, False),
        ],
    ),
    (
        "interactions",
        interactions(
            {"type": "google_search_call", "id": "g", "arguments": {"queries": ["weather"]}},
            {"type": "google_search_result", "call_id": "g", "result": []},
            {"type": "model_output", "content": [HI]},
        ),
        [("google_search", {"queries": ["weather"]}, [], False)],
    ),
]


@streaming
@pytest.mark.parametrize(("name", "write", "expected"), HOSTED, ids=[each[0] for each in HOSTED])
def test_a_hosted_tool_behind_a_providers_own_client_is_one_call(
    studio, provider, monkeypatch, name, write, expected, streamed
):
    package("litellm")  # it comes with the newest clients
    script(monkeypatch, PATHS[name], write)
    graph = graph_of(CALLERS[name], provider.url, streamed=streamed)
    names = [each[0] for each in expected]
    checks = [{"forbidden_tools": names[:1]}, {"tools": {"calls": names, "asked": True}}]
    attempt = studio.both(graph, cases(*checks))
    model, *hosted = attempt.calls
    assert [(c.name, c.args, c.result, c.failed) for c in hosted] == expected
    assert attempt.reply_to(model) == {"role": "assistant", "content": "hi"}
    assert [score.passed for score in attempt.scores] == [False, True]


def test_a_search_by_gemini_is_a_call_through_langchain_too(studio, provider, monkeypatch):
    kind = package("langchain_google_genai").ChatGoogleGenerativeAI
    grounding = {"webSearchQueries": ["weather"]}
    script(monkeypatch, "enerateContent", gemini({"text": "hi"}, groundingMetadata=grounding))
    model = kind(model="m", api_key=KEY, base_url=provider.url)
    graph = line_of(lambda state: {"messages": [model.invoke("hello")]})
    assert first(studio.run(graph, cases({"tools": ["google_search"]}))).status == "pass"


@streaming
def test_a_request_that_names_a_stored_prompt_is_a_call_to_the_model_that_answered(
    studio, provider, monkeypatch, streamed
):
    package("litellm")
    script(monkeypatch, "/responses", responses(text_item("hi")))

    def using(version):
        def client(url, *_):
            prompt = {"id": "pmpt_1", "version": version}
            return openai_client(url).responses.create(prompt=prompt, input="q", stream=streamed)

        return graph_of(client, provider.url, streamed=streamed)

    attempt = studio.both(using("1"))
    [call] = attempt.calls
    assert (call.name, call.tokens) == ("gpt-4o-mini", 7)
    assert attempt.messages_given_to(call) == [{"role": "user", "content": "q"}]
    assert first(studio.replay(using("2"))).status == "unscored"


def test_another_services_request_with_no_model_is_no_call(studio, provider):
    def send_sms(_):
        package("httpx").post(f"{provider.url}/v1/messages", json={"to": "1", "text": "hi"})

    assert first(studio.run(line_of(send_sms))).calls == []


@streaming
@pytest.mark.skipif(OLD_LANGGRAPH, reason="its ChatOpenAI has no Responses API")
@pytest.mark.parametrize("version", ["responses/v1", "v1"])
def test_the_answer_has_none_of_the_models_commentary(
    studio, provider, monkeypatch, version, streamed
):
    items = text_item("Let me see.", phase="commentary"), text_item("ship", phase="final_answer")
    script(monkeypatch, "/responses", responses(*items))
    options = {"use_responses_api": True, "output_version": version, "streaming": streamed}
    kind = package("langchain_openai").ChatOpenAI
    model = kind(model="m", api_key=KEY, base_url=provider.url, **options)
    graph = line_of(lambda state: {"messages": [model.invoke("hello")]})
    assert first(studio.run(graph, cases({"equals": "ship"}))).reasons == []
