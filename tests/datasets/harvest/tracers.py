"""The real tracers, each writing the traffic within its block to a file.

Run as a program, it plays every scene under one tracer, since not all can be removed again.
"""

import json
import sys
import threading
import uuid
from contextlib import closing, contextmanager
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

from langgraph.checkpoint.memory import MemorySaver

from tests.datasets.harvest import graphs
from tests.datasets.harvest.scenes import SCENES
from tests.support import write_jsonl


@contextmanager
def _server():
    """Its address on loopback, and the JSON that it is sent."""
    received = []

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            if size := int(self.headers.get("content-length", 0)):
                received.append(json.loads(self.rfile.read(size)))
            self.send_response(200)
            self.end_headers()
            self.wfile.write(b"{}")

        do_PATCH = do_GET = do_POST

        def log_message(self, *_):
            pass

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}", received
        server.shutdown()


def _exporter(path):
    from opentelemetry.exporter.otlp.json.file.trace_exporter import FileSpanExporter

    return FileSpanExporter(path)


@contextmanager
def provider_for(path):
    exporter = _exporter(path)
    from opentelemetry.sdk.trace import TracerProvider
    from opentelemetry.sdk.trace.export import SimpleSpanProcessor

    provider = TracerProvider()
    provider.add_span_processor(SimpleSpanProcessor(exporter))
    yield provider
    provider.shutdown()


@contextmanager
def _instrumented(instrumentor, path):
    with provider_for(path) as provider:
        instrumentor.instrument(tracer_provider=provider)
        yield {}


def openinference(path):
    from openinference.instrumentation.langchain import LangChainInstrumentor

    return _instrumented(LangChainInstrumentor(), path)


def openllmetry(path):
    from opentelemetry.instrumentation.langchain import LangchainInstrumentor

    return _instrumented(LangchainInstrumentor(), path)


@contextmanager
def langfuse(path):
    from langfuse import Langfuse
    from langfuse.langchain import CallbackHandler
    from opentelemetry.sdk.trace import TracerProvider

    with _server() as (address, _):
        key = uuid.uuid4().hex
        parts = {"tracer_provider": TracerProvider(), "span_exporter": _exporter(path)}
        client = Langfuse(public_key=key, secret_key="none", base_url=address, **parts)
        yield {"callbacks": [CallbackHandler(public_key=key)]}
        client.flush()


@contextmanager
def langsmith(path):
    """The runs that its client sends, each with its later update."""
    from langchain_core.tracers import LangChainTracer
    from langsmith import Client

    with _server() as (address, received):
        tracer = LangChainTracer(client=Client(address, api_key="none", auto_batch_tracing=False))
        yield {"callbacks": [tracer]}
        tracer.wait_for_futures()
    runs = {}
    for sent in received:
        runs.setdefault(sent["id"], {}).update({k: v for k, v in sent.items() if v is not None})
    write_jsonl(path, runs.values())


# Each with the module that it needs.
TRACERS = {
    "openinference": "openinference.instrumentation.langchain",
    "openllmetry": "opentelemetry.instrumentation.langchain",
    "langfuse": "langfuse",
    "langsmith": "langsmith",
}
# Threads that are no scenes, since their cases do not pass or no checkpoint holds their calls.
OTHERS = {
    "a tool raises": (graphs.agent, ["find 7", "find 500", "hello"]),
    "the model raises": (graphs.agent, ["find 7, crash"]),
    "a node's own calls": (graphs.library, [{"text": "lamps"}]),
}


def play(tracer, folder):
    from langgraph.checkpoint.sqlite import SqliteSaver

    with (
        SqliteSaver.from_conn_string(str(folder / "traffic.db")) as saver,
        tracer(folder / "traces.json") as config,
    ):
        for name, (build, said, *_) in (SCENES | OTHERS).items():
            graphs.talk(build(saver), name, *said, **config)


def play_awkwardly(tracer, folder):
    """Users who go back in their threads, and clients that hang up."""
    with tracer(folder / "traces.json") as config:
        graph = graphs.looping(MemorySaver())
        for name, said in {"edited": "refund 8", "retried": None}.items():
            graphs.talk(graph, name, "find 7", "refund 7", **config)
            history = list(graph.get_state_history({"configurable": {"thread_id": name}}))
            earlier = history[5 if said else 3].config["configurable"]
            graphs.talk(graph, name, said, configurable=earlier, **config)
        config["configurable"] = {"thread_id": "closed"}
        with closing(graph.stream({"messages": [("user", "find 3, refund 3")]}, config)) as stream:
            next(stream)


if __name__ == "__main__":
    globals()[sys.argv[3]](globals()[sys.argv[1]], Path(sys.argv[2]))
