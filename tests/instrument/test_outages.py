"""Failing services, played by a real server on loopback."""

import asyncio
import importlib
import os
import socket
import sqlite3
import sys
import threading
import time
import urllib.error
import urllib.request
from contextlib import closing, suppress
from email.utils import formatdate
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace
from typing import Any

import httpx
import pytest
from langchain_core import exceptions
from langchain_core.documents import Document
from langchain_core.messages import AIMessage, AIMessageChunk
from langchain_core.outputs import ChatGenerationChunk
from langchain_core.retrievers import BaseRetriever
from langchain_core.runnables import RunnableLambda
from langchain_core.tools import tool

import ageval
from ageval.core.errors import AgevalError, Unscored
from ageval.execution import worker
from ageval.instrument import retries
from ageval.instrument.outages import failure_from_error, retry_after
from tests.graphs import ScriptedModel, chain
from tests.support import OLD_LANGGRAPH, write


class Service(ThreadingHTTPServer):
    """Answers with each of `replies` in turn, then with the last for ever."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.replies, self.requests, self.retry_after = [200], 0, None

    def ask(self, *_):
        with urllib.request.urlopen(self.url) as reply:
            return reply.read().decode()


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        service = self.server
        self.rfile.read(int(self.headers.get("Content-Length", 0)))
        service.requests += 1
        self.send_response(service.replies[min(service.requests, len(service.replies)) - 1])
        if service.retry_after:
            self.send_header("Retry-After", service.retry_after)
        self.send_header("Content-Length", "4")
        self.end_headers()
        self.wfile.write(b"fine")

    do_POST = do_GET

    def log_message(self, *_):
        pass


@pytest.fixture
def service():
    with Service() as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture(autouse=True)
def waits(monkeypatch):
    """The seconds of each back-off, which is noted and not waited."""
    seconds = []
    clock = SimpleNamespace(**vars(time) | {"sleep": seconds.append})
    for module in (worker, retries):
        monkeypatch.setattr(module, "time", clock)
    return seconds


def run(node, count=1, **options):
    cases = [{"id": str(n), "input": {"n": n}, "expect": {"answer": "fine"}} for n in range(count)]
    return ageval.run(chain(ask=lambda state: {"answer": node()}), cases, **options)


def outcomes(run):
    attempts = [attempt for result in run.results() for attempt in result.trials]
    return [(each.status, each.error and each.error.kind) for each in attempts]


def client(name, url):
    if name == "urllib":
        return lambda: urllib.request.urlopen(url).read().decode()
    if name == "httpx":
        return lambda: httpx.get(url, verify=False).raise_for_status().text
    models = pytest.importorskip("langchain_openai", reason="the models extra is not installed")
    model = models.ChatOpenAI(base_url=url, api_key="unused", max_retries=0)
    return lambda: model.invoke("hello").content


@pytest.mark.parametrize("name", ["urllib", "httpx", "openai"])
def test_each_clients_failures_are_told_from_the_targets_own(service, waits, name):
    ask, service.retry_after = client(name, service.url), "7"
    for status, outcome, requests in [
        (429, ("unscored", "quota"), 4),
        (503, ("unscored", "connection"), 4),
        (401, ("unscored", "login"), 1),
        (400, ("error", "raised"), 1),
    ]:
        service.replies, service.requests = [status], 0
        assert (outcomes(run(ask)), service.requests) == ([outcome], requests)
    assert waits == [7] * 6


@pytest.mark.parametrize("name", ["urllib", "httpx", "openai"])
def test_a_refused_connection_is_retried_with_growing_waits(waits, name):
    with socket.socket() as unheard:
        unheard.bind(("127.0.0.1", 0))
        ask = client(name, f"http://127.0.0.1:{unheard.getsockname()[1]}")
        assert outcomes(run(ask)) == [("unscored", "connection")]
    assert len(waits) == 3 and 0 < waits[0] < waits[1] < waits[2]


def test_a_retry_that_works_is_counted_once(service):
    service.replies = [429, 503, 200]
    report = run(service.ask).to_dict()
    assert (report["passed"], report["ledger"]["ask"]["calls"], service.requests) == (1, 1, 3)


def test_a_service_that_asks_for_an_hour_is_not_waited_for(service, waits):
    service.replies, service.retry_after = [429], formatdate(time.time() + 3600, usegmt=True)
    assert (outcomes(run(service.ask)), waits) == ([("unscored", "quota")], [])


def test_a_failure_that_the_graph_only_catches_is_still_unscored(service):
    service.replies = [429]
    fallback = RunnableLambda(lambda _: AIMessage("fine"))
    model = ScriptedModel(script=service.ask).with_fallbacks([fallback])
    (result,) = run(lambda: model.invoke("hello").content).results()
    assert (result.status, result.typical.scores) == ("unscored", ())


def test_an_attempt_that_called_a_tool_is_never_retried(service):
    service.replies, refunds = [429, 200], []

    @tool
    def refund() -> None:
        """Refund the card."""
        refunds.append(1)

    assert outcomes(run(lambda: refund.invoke({}) or service.ask())) == [("unscored", "quota")]
    assert (refunds, service.requests) == ([1], 1)


class Streamer(ScriptedModel):
    def _stream(self, messages, *_, **__):
        yield ChatGenerationChunk(message=AIMessageChunk(self.script(messages)))


class Index(BaseRetriever):
    search: Any

    def _get_relevant_documents(self, query):
        return [Document(self.search())]


async def read_stream(model):
    chunks = [chunk async for chunk in model.astream("hello")]
    return chunks[0].content


ASKERS = {
    "invoke": lambda ask: ScriptedModel(script=ask).invoke("hello").content,
    "ainvoke": lambda ask: asyncio.run(ScriptedModel(script=ask).ainvoke("hello")).content,
    "stream": lambda ask: "".join(each.content for each in Streamer(script=ask).stream("hello")),
    "astream": lambda ask: asyncio.run(read_stream(Streamer(script=ask))),
    "retriever": lambda ask: Index(search=ask).invoke("hello")[0].page_content,
}


@pytest.mark.parametrize("asker", ASKERS)
@pytest.mark.parametrize(("replies", "status"), [([503, 429, 200], "pass"), ([503], "unscored")])
def test_a_call_is_retried_where_it_failed_and_nothing_else_is_repeated(
    service, monkeypatch, asker, replies, status
):
    monkeypatch.setattr("ageval.execution.jobs.FIRST_WAITS", {"connection": 0, "quota": 0})
    service.replies, payments = replies, []
    (result,) = run(lambda: payments.append(1) or ASKERS[asker](service.ask)).results()
    assert (result.status, payments, len(result.typical.calls)) == (status, [1], 1)
    assert service.requests == (3 if status == "pass" else 4)


def test_a_targets_own_retry_comes_first(service):
    service.replies = [503, 200]
    model = ScriptedModel(script=service.ask).with_retry(wait_exponential_jitter=False)
    (result,) = run(lambda: model.invoke("hello").content).results()
    assert (result.status, result.typical.model_calls) == ("pass", 2)


@pytest.mark.parametrize("before", ["a node", "a file", "a request"])
def test_an_attempt_that_has_done_anything_does_not_start_again(service, tmp_path, before):
    service.replies = [200, 503, 200] if before == "a request" else [503, 200]
    act = {"a file": lambda: (tmp_path / "paid").write_text("79"), "a request": service.ask}

    def ask(_):
        act.get(before, list)()
        return {"answer": service.ask()}

    graph = chain(pay=lambda _: {"n": 1}, ask=ask) if before == "a node" else chain(ask=ask)
    assert outcomes(ageval.run(graph, [{"input": {"n": 0}}])) == [("unscored", "connection")]
    assert service.requests == len(service.replies) - 1


def test_a_node_that_could_write_to_an_open_database_does_not_start_again(service):
    def pay():
        ledger.execute("insert into paid values (79)")
        return service.ask()

    service.replies = [503, 200]
    with closing(sqlite3.connect(":memory:", check_same_thread=False)) as ledger:
        ledger.execute("create table paid (amount)")
        assert outcomes(run(pay)) == [("unscored", "connection")]
        assert ledger.execute("select * from paid").fetchall() == [(79,)]


@pytest.fixture
def bank():
    """A socket on loopback, which receives a datagram for each payment."""
    with socket.socket(type=socket.SOCK_DGRAM) as server:
        server.bind(("127.0.0.1", 0))
        server.settimeout(0.1)
        yield server


def payments_to(bank):
    payments = []
    with suppress(TimeoutError):
        while True:
            payments.append(bank.recv(10))
    return payments


@pytest.mark.parametrize("way", ["open", "own", "library", "late import"])
def test_a_node_that_could_write_to_another_connection_does_not_start_again(
    service, bank, tmp_path, monkeypatch, way
):
    address = bank.getsockname()
    source = f"""
        import socket

        def pay():
            with socket.socket(type=socket.SOCK_DGRAM) as line:
                line.sendto(b"79", {address})
    """
    monkeypatch.syspath_prepend(write(tmp_path / "site-packages/teller.py", source).parent)
    monkeypatch.delitem(sys.modules, "teller", raising=False)
    library = importlib.import_module("teller")

    def on_own_connection():
        with socket.socket(type=socket.SOCK_DGRAM) as own:
            own.sendto(b"79", address)

    def after_late_import():
        import teller  # deptry: ignore[DEP001]

        teller.pay()

    service.replies = [503, 200]
    with socket.socket(type=socket.SOCK_DGRAM) as line:
        line.connect(address)
        pay = {
            "open": lambda: line.send(b"79"),
            "own": on_own_connection,
            "library": lambda: library.pay(),
            "late import": after_late_import,
        }[way]
        result = run(lambda: (pay(), service.ask())[1])
    assert (payments_to(bank), outcomes(result)) == ([b"79"], [("unscored", "connection")])


def test_a_clients_own_open_connection_is_no_reason_not_to_start_again(service, monkeypatch):
    monkeypatch.setattr(Handler, "protocol_version", "HTTP/1.1")
    service.replies, url = [429, 200], service.url
    with httpx.Client() as client:
        result = run(lambda: client.post(url).raise_for_status().text)
    assert (outcomes(result), service.requests) == ([("pass", None)], 2)


def test_a_node_that_has_posted_on_an_open_connection_does_not_start_again():
    def answer(request):
        paths.append(request.url.path)
        return httpx.Response(200 if request.url.path == "/pay" else 503)

    def pay():
        client.post("/pay")
        client.post("/tell").raise_for_status()

    paths = []
    with httpx.Client(base_url="http://bank.test", transport=httpx.MockTransport(answer)) as client:
        assert outcomes(run(pay)) == [("unscored", "connection")]
    assert paths == ["/pay", "/tell"]


@pytest.mark.parametrize("asker", ASKERS)
def test_a_call_inside_which_a_tool_ran_is_not_retried(service, asker):
    @tool
    def refund() -> None:
        """Refund the card."""
        refunds.append(1)

    service.replies, refunds = [503, 200], []
    result = run(lambda: ASKERS[asker](lambda *_: refund.invoke({}) or service.ask()))
    assert (outcomes(result), refunds) == ([("unscored", "connection")], [1])


def test_a_request_that_may_have_been_carried_out_is_not_repeated(service):
    service.replies = [504, 200]
    assert (outcomes(run(service.ask)), service.requests) == ([("unscored", "connection")], 1)


def test_no_tool_is_called_after_a_time_out_that_the_graph_caught():
    refunds = []

    @tool
    def refund() -> None:
        """Refund the card."""
        refunds.append(1)

    def node():
        with suppress(BaseException):
            threading.Event().wait()
        refund.invoke({})

    assert (outcomes(run(node, timeout=0.2)), refunds) == ([("unscored", "timeout")], [])


@pytest.mark.parametrize(
    ("status", "made", "cause"),
    [(401, 1, "a login failure"), (429, 10, "10 quota failures"), (503, 10, "10 connection")],
)
def test_a_service_that_keeps_failing_stops_the_run_with_its_cause(service, status, made, cause):
    service.replies = [status]
    stopped = run(service.ask, 15)
    assert len(outcomes(stopped)) == made
    assert {result.status for result in stopped.results()} == {"unscored"}
    assert any(cause in each and str(status) in each for each in stopped.manifest.warnings)


def test_failures_that_are_not_in_a_row_and_errors_never_stop_a_run(service):
    service.replies = [*[429] * 36, 200, *[429] * 36, 400]
    assert len(outcomes(run(service.ask, 32))) == 32


def test_odd_errors_are_read_without_a_fault():
    looped, bodiless = ValueError(), urllib.error.HTTPError("", 429, "", {}, None)
    looped.__cause__ = looped
    group = ValueError()
    group.exceptions = (KeyError(), ConnectionResetError())
    kinds = [failure_from_error(each, None).kind for each in (looped, bodiless, group)]
    assert kinds == ["raised", "quota", "connection"]
    assert retry_after(urllib.error.HTTPError("", 429, "", {"Retry-After": "soon"}, None)) is None


def test_a_client_that_finds_no_key_is_a_login_failure(service, monkeypatch):
    models = pytest.importorskip("langchain_openai", reason="the models extra is not installed")
    monkeypatch.delenv("OPENAI_API_KEY", raising=False)
    for ask in (
        lambda: models.ChatOpenAI(base_url=service.url).invoke("hello"),
        lambda: os.environ["OPENAI_API_KEY"],
    ):
        assert outcomes(run(ask, count=3)) == [("unscored", "login")]
    assert outcomes(run(lambda: {}["api_key"])) == [("error", "raised")]


def raised_from(cause, error):
    error.__cause__ = cause
    return error


def test_a_planted_error_is_no_outage_whatever_wraps_it(waits):
    planted = ConnectionError("down")
    planted.ageval_planted = True

    def fail():
        raise raised_from(planted, TimeoutError("gave up"))

    def forgive():
        with suppress(TimeoutError):
            ScriptedModel(script=lambda _: fail()).invoke("hello")
        return "fine"

    assert outcomes(run(fail)) + outcomes(run(forgive)) == [("error", "raised"), ("pass", None)]
    assert waits == []
    group = ValueError()
    group.exceptions = (planted, ConnectionResetError())
    assert failure_from_error(group, None).kind == "connection"
    assert failure_from_error(raised_from(planted, Unscored("replay miss")), None).kind == "other"


def test_a_real_outage_while_a_planted_error_is_handled_is_still_one(service):
    service.replies, planted = [503], ConnectionError("down")
    planted.ageval_planted = True

    def handling(then):
        try:
            raise planted
        except ConnectionError:
            return then()

    def reword():
        raise TimeoutError("gave up")

    ask = client("openai", service.url)
    assert outcomes(run(lambda: handling(reword))) == [("error", "raised")]
    assert outcomes(run(lambda: handling(ask))) == [("unscored", "connection")]


@pytest.mark.parametrize(
    ("name", "kind"),
    [
        ("ModelRateLimitError", "quota"),
        ("ModelAuthenticationError", "login"),
        ("ModelPermissionDeniedError", "login"),
        ("ModelAPIError", "connection"),
        ("ModelConnectionError", "connection"),
        ("ModelTimeoutError", "connection"),
        ("IncompleteStreamError", "connection"),
        ("ModelInvalidRequestError", "raised"),
        ("ModelNotFoundError", "raised"),
        ("ModelRefusalError", "raised"),
        ("ContextOverflowError", "raised"),
    ],
)
def test_langchains_own_classes_are_known(name, kind):
    if OLD_LANGGRAPH:
        pytest.skip("this LangChain has no such classes")
    assert failure_from_error(getattr(exceptions, name)("x"), None).kind == kind


def test_a_providers_code_in_the_agents_own_error_is_no_outage():
    def fail():
        raise ValueError({"code": 429, "type": "server_error"})

    assert outcomes(run(fail)) == [("error", "raised")]


@pytest.mark.parametrize("is_caught", [False, True])
def test_a_proxy_variable_that_a_nodes_client_rejects_is_bad_set_up(monkeypatch, is_caught):
    monkeypatch.setenv("all_proxy", "ftp://127.0.0.1")
    model = ScriptedModel(script=lambda _: httpx.Client())
    model = model.with_fallbacks([RunnableLambda(str)]) if is_caught else model
    with pytest.raises(AgevalError, match="httpx rejects all_proxy"):
        run(lambda: model.invoke("hello"))
