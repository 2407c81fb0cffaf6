"""The model that a reply names, through real clients and a scripted provider on loopback."""

import pytest
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessageChunk
from langchain_core.outputs import ChatGenerationChunk

import ageval
from tests.instrument import provider as providers
from tests.instrument.provider import KEY, package
from tests.instrument.scripted import first, line_of
from tests.instrument.test_http_calls import CLIENTS, graph_of

SNAPSHOT = "m-2030-01-01"
streaming = pytest.mark.parametrize("streamed", [False, True], ids=["whole", "streamed"])


@pytest.fixture
def url(provider, monkeypatch):
    def with_snapshot(value):
        if isinstance(value, list):
            return [with_snapshot(item) for item in value]
        if not isinstance(value, dict):
            return value
        named = {key: with_snapshot(item) for key, item in value.items()}
        if "candidates" in value:
            return named | {"modelVersion": SNAPSHOT}
        return named | {"model": SNAPSHOT} if value.keys() & {"model", "output"} else named

    for path, write in providers.DIALECTS.items():
        monkeypatch.setitem(
            providers.DIALECTS, path, lambda *given, write=write: with_snapshot(write(*given))
        )
    return provider.url


def models(graph):
    run = ageval.run(graph, [{"input": {"messages": [("user", "hello")]}}])
    return [(call.name, call.answered_by) for call in first(run).calls]


def asking(model, streamed):
    def node(_):
        list(model.stream("hi")) if streamed else model.invoke("hi")

    return line_of(node)


@streaming
@pytest.mark.parametrize("name", ["openai", "responses", "anthropic", "google"])
def test_a_providers_own_client(url, name, streamed):
    package({"responses": "openai", "google": "google.genai"}.get(name, name))
    assert models(graph_of(CLIENTS[name], url, streamed=streamed)) == [("m", SNAPSHOT)]


@streaming
@pytest.mark.parametrize("name", ["openai.ChatOpenAI", "anthropic.ChatAnthropic"])
def test_a_model_of_langchain(url, name, streamed):
    module, kind = name.split(".")
    model = getattr(package(f"langchain_{module}"), kind)(model="m", base_url=url, api_key=KEY)
    assert models(asking(model, streamed)) == [("m", SNAPSHOT)]


def test_a_name_in_every_chunk_is_read_once():
    class Chunks(BaseChatModel):
        @property
        def _llm_type(self):
            return "scripted"

        def _generate(self, *args, **kwargs):
            raise NotImplementedError

        def _stream(self, *args, **kwargs):
            for text in "abc":
                chunk = AIMessageChunk(text, response_metadata={"model_name": SNAPSHOT})
                yield ChatGenerationChunk(message=chunk)

    assert models(asking(Chunks(), streamed=True)) == [("Chunks", SNAPSHOT)]
