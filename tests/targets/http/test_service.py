"""HTTP targets, against real servers on loopback."""

import itertools
import json
import os
import signal
import subprocess
import threading
from contextlib import ExitStack
from urllib.parse import parse_qs, unquote, urlsplit

import httpx
import pytest

import ageval
from ageval.core.errors import AgevalError
from tests import support
from tests.support import cli, write, write_jsonl
from tests.targets.services import Raw, serving

BODY = 'body = { message = "{{ input }}" }'
SECRET = "open/sesame+1234"
TALK = ageval.Case(id="talk", turns=[{"input": "one"}, {"input": {"text": "two"}}])


@pytest.fixture
def chat(tmp_path, monkeypatch):
    """Starts a service, and declares it as the target `chat`."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("CHAT_AUTH", SECRET)
    monkeypatch.setattr("ageval.execution.jobs.FIRST_WAITS", {"connection": 0, "quota": 0})
    with ExitStack() as stack:

        def start(respond, *settings, url="${CHAT_URL}/chat"):
            server = stack.enter_context(serving(respond))
            monkeypatch.setenv("CHAT_URL", server.url)
            lines = ["[targets.chat]", f'url = "{url}"', *settings]
            write(tmp_path / "ageval.toml", "\n".join(lines))
            write_jsonl(tmp_path / "golden.jsonl", [{"input": "hi"}])
            return server

        yield start


def fine(request):
    return {"answer": "fine"}


def ask(case="hi", **options):
    case = case if isinstance(case, ageval.Case) else ageval.Case(input=case)
    return ageval.run("chat", [case], **options).to_dict()["cases"][0]


def stream(text):
    """A byte at a time, so that characters and line ends are split between chunks."""
    chunks = [bytes([byte]) for byte in text.encode(errors="surrogateescape")]
    return lambda request: Raw(chunks, headers={"Content-Type": "text/event-stream"})


def test_the_output_is_read_by_path_and_its_sources_ground_numbers(chat):
    sources = [{"name": "guide.md", "text": "Return it in 14 days."}]
    reply = {"data": [{"text": "14 days"}], "cited": sources, "route": "faq"}
    paths = ['answer = "data.0.text"', 'sources = "cited"', 'outputs = { intent = "route" }']
    chat(lambda request: reply, BODY, *paths)

    result = ask(
        ageval.Case(input="hi", checks=[{"numbers_grounded": True}, {"cites": "guide.md"}])
    )

    assert result["status"] == "pass"
    assert result["output"] == {"answer": "14 days", "sources": sources, "intent": "faq"}


OF_THE_INSIDE = [
    {"forbidden_tools": "refund"},
    {"forbidden_nodes": "refund"},
    {"tools": {"calls": ["lookup"], "match": "subset"}},
    {"tools": "lookup"},
    {"nodes": "agent"},
    {"budget": {"model_calls": 0}},
    {"python": "inside.py:no_calls"},
    {"python": "inside.py:no_path"},
]


@pytest.mark.parametrize("check", OF_THE_INSIDE, ids=str)
def test_a_check_of_what_no_service_shows_is_inconclusive(chat, tmp_path, check):
    chat(fine, BODY)
    write(
        tmp_path / "inside.py",
        "no_calls = lambda tool_calls: not tool_calls\nno_path = lambda path: not path",
    )
    cases = [
        {"id": "whole", "input": "hi", "checks": [check]},
        {"id": "turn", "turns": [{"input": "hi", "checks": [check]}]},
        {"id": "outside", "input": "hi", "checks": [{"not_contains": "refund"}]},
    ]
    run = ageval.run("chat", cases)
    assert [each.status for each in run.results()] == ["unscored", "unscored", "pass"]
    assert "inside a service are not seen" in run.result("whole").typical.reasons[0]
    assert ageval.diff(run, run).verdict == "inconclusive"


def test_a_run_that_does_not_say_what_it_saw_of_a_service_is_rescored_as_blind(chat, tmp_path):
    chat(fine, BODY)
    ageval.run("chat", [{"input": "hi"}], out=tmp_path / "run")
    attempts = tmp_path / "run/attempts.jsonl"
    as_first_released = json.loads(attempts.read_text())
    del as_first_released["sight"]
    write_jsonl(attempts, [as_first_released])
    write_jsonl(tmp_path / "g.jsonl", [{"input": "hi", "checks": [OF_THE_INSIDE[0]]}])
    done = cli("rescore", "run", "--cases", "g.jsonl", cwd=tmp_path)
    assert done.returncode == 3 and "inside a service" in done.stdout


def test_a_misspelt_path_to_the_sources_passes_no_check(chat):
    chat(lambda request: {"answer": "a", "sources": ["old.md"]}, BODY, 'sources = "source"')

    assert ask(ageval.Case(input="hi", checks=[{"not_cites": "old.md"}]))["status"] == "fail"


@pytest.mark.parametrize("text", ['"a", \\1 한글\n&b=c#/?', "${CHAT_AUTH} {{ session }}", ".."])
def test_a_cases_text_is_sent_as_data(chat, text):
    body = 'body = { whole = "{{ input }}", said = "Q: {{ input.text }}", n = "{{ input.n }}" }'
    url = "${CHAT_URL}/chat/{{ input.text }}?q={{ input.text }}&code=${CHAT_AUTH}"
    server = chat(fine, body, url=url)

    ask({"text": text, "n": 3})

    (request,) = server.requests
    address = urlsplit(request.path)
    assert request.body == {"whole": {"text": text, "n": 3}, "said": f"Q: {text}", "n": 3}
    assert [unquote(part) for part in address.path.split("/")] == ["", "chat", text]
    assert parse_qs(address.query) == {"q": [text], "code": [SECRET]}


def test_without_a_body_the_request_is_a_get(chat):
    server = chat(fine, url="${CHAT_URL}/?q={{ input }}")
    ask()
    assert [(each.method, each.path) for each in server.requests] == [("GET", "/?q=hi")]


def test_each_attempt_has_its_own_session_history_and_cookies(chat):
    reply = Raw('{"answer": "fine"}', headers={"Set-Cookie": "seen=1"})
    body = 'body = { id = "{{ session }}", messages = [{ role = "system" }, "{{ messages }}"] }'
    server = chat(lambda request: reply, body)

    ask(TALK, trials=2)

    a, b, c, d = (request.body["id"] for request in server.requests)
    assert a == b != c == d
    assert [request.headers["Cookie"] for request in server.requests] == [None, "seen=1"] * 2
    assert server.requests[3].body["messages"] == [
        {"role": "system"},
        {"role": "user", "content": "one"},
        {"role": "assistant", "content": "fine"},
        {"role": "user", "content": "two"},
    ]


def test_a_turn_that_is_turned_away_is_sent_again_and_no_earlier_one(chat):
    numbers = itertools.count()

    def respond(request):
        number = next(numbers)
        return Raw(status=503) if number == 1 else {"answer": "fine", "thread": {"id": number}}

    body = 'body = { message = "{{ input }}", thread = "{{ session }}" }'
    server = chat(respond, body, 'session = "thread.id"')

    assert ask(TALK)["status"] == "pass"
    assert [each.body.get("thread", "none") for each in server.requests] == ["none", 0, 0]


def test_a_conversation_does_not_go_on_without_the_servers_id(chat):
    chat(fine, BODY, 'session = "thread"')
    assert "no 'thread'" in ask(TALK)["error"]["message"]


@pytest.mark.parametrize(
    ("reply", "status", "requests"),
    [
        *((Raw(status=code), "unscored", 1) for code in (401, 403)),
        *((Raw(status=code), "unscored", 4) for code in (429, 502, 503)),
        *((Raw(status=code), "unscored", 1) for code in (504, 520, 524)),  # it may have acted
        (Raw(status=429, headers={"Retry-After": "3600"}), "unscored", 1),
        (Raw('{"answer": "a"}', headers={"Content-Length": "99"}), "unscored", 1),
        *((Raw('{"answer": "a"}', code), "error", 1) for code in (404, 422, 500)),
        (Raw("<html>Log in</html>"), "error", 1),
        ({"text": "fine"}, "error", 1),
        ({"answer": None}, "error", 1),
    ],
)
def test_a_failing_service_is_told_from_a_target_that_errs(chat, reply, status, requests):
    server = chat(lambda request: reply, BODY)
    assert (ask()["status"], len(server.requests)) == (status, requests)


def test_a_redirect_is_not_followed(chat):
    with serving(fine) as elsewhere:
        chat(lambda request: Raw(status=307, headers={"Location": elsewhere.url}), BODY)
        result = ask()

    assert (result["status"], elsewhere.requests) == ("unscored", [])
    assert elsewhere.url in result["error"]["message"]


@pytest.mark.parametrize(
    ("text", "settings", "output"),
    [
        (
            ': hi\r\n\r\ndata: {"d": "한\u2028"}\r\n\r\n'
            'data: {"d":\r\ndata: "글"}\r\n\r\ndata: [DONE]\n',
            ['answer = "d"'],
            {"answer": "한\u2028글"},
        ),
        (
            "data: 14\n\ndata:  done\n\ndata: [1]\n\ndata: [DONE]\n\n",
            ['answer = "message"'],
            {"answer": "14 done[1]"},
        ),
        (
            'data: Say\n\ndata:  "hi"\n\ndata: {"name": "book"}\n\ndata: {"sources": ["x"]}\n\n'
            'data: {"done": true}\n\n',
            ['answer = "message"'],
            {"answer": 'Say "hi"{"name": "book"}', "sources": ["x"]},
        ),
        (
            'data: "a "\n\ndata:\n\ndata: "b"\n\ndata: {"ms": 3}\n\ndata: [DONE]\n\n',
            ['answer = "message"'],
            {"answer": "a b"},
        ),
        (
            'event: token\ndata: {"text": "a"}\n\nevent: source\ndata: {"name": "x"}\n\n'
            'data: {"type": "token", "text": "b"}\n\nevent: source\ndata: {"name": "y"}\n\n'
            'event: final\ndata: {"text": "ab"}\n\n',
            ['answer = "token.text"', 'sources = "source"', 'done = "final"'],
            {"answer": "ab", "sources": [{"name": "x"}, {"name": "y"}]},
        ),
        (
            'data: {"answer": "a"}\n\nevent: done\ndata: {"sources": ["x"]}\n\n',
            [],
            {"answer": "a", "sources": ["x"]},
        ),
        ('data: {"answer": "a"}\n\n', ["done = false"], {"answer": "a"}),
        ('\ufeffdata: {"answer": "a\udcff"}\n\ndata: [DONE]\n\n', [], {"answer": "a\ufffd"}),
        ("data: a\r\rdata: b\r\r", ['answer = "message"', "done = false"], {"answer": "ab"}),
        (
            "id: 1\nevent: ping\nevent: tok\ndata: a\n\nretry: 5\n\n: alive\n\n",
            ['answer = "tok"', "done = false"],
            {"answer": "a"},
        ),
        (
            'data: {"delta": "a"}\n\ndata: {"type": "response.incomplete"}\n\n',
            ['answer = "delta"'],
            {"answer": "a"},
        ),
    ],
)
def test_a_streams_pieces_are_joined(chat, text, settings, output):
    chat(stream(text), BODY, *settings)
    assert ask()["output"] == output


@pytest.mark.parametrize(
    ("ending", "setting", "status"),
    [
        ("", "", "unscored"),
        ('data: {"answ', "done = false", "unscored"),
        ('event: done\ndata: {"sour', "", "unscored"),
        ("event: error\ndata: overloaded\n\ndata: [DONE]\n\n", "", "error"),
        ('data: {"error": "boom"}\n\n', "done = false", "error"),
        ('data: {"type": "response.failed", "response": {}}\n\n', "", "error"),
        ('data: {"error": {"type": "server_error"}}\n\n', "", "error"),
        ('data: {"error": {"type": "overloaded_error"}}\n\n', "", "unscored"),
        ('event: error\ndata: {"code": 429}\n\n', "", "unscored"),
    ],
)
def test_half_a_stream_never_passes(chat, ending, setting, status):
    chat(stream(f'data: {{"answer": "a"}}\n\n{ending}'), BODY, setting)
    assert ask()["status"] == status


@pytest.mark.parametrize("status", [200, 500])
def test_secrets_that_the_service_echoes_are_neither_stored_nor_shown(chat, tmp_path, status):
    def echo(request):
        sent = [request.path, request.headers["X-Auth"], request.headers["X-Login"]]
        return Raw(json.dumps({"answer": " ".join(sent * 9)}), status)

    write(
        tmp_path / "hooks.py", "import uuid\ndef log_in(): return {'id': f'sesame{uuid.uuid4()}'}"
    )
    headers = 'headers = { X-Auth = "${CHAT_AUTH}", X-Login = "{{ setup.id }}" }'
    chat(echo, BODY, headers, 'setup = "hooks.py:log_in"', url="${CHAT_URL}/?code=${CHAT_AUTH}")

    options = ["--cases", "golden.jsonl", "--workers", 2, "--trials", 4, "--format", "json"]
    done = cli("run", "chat", *options, cwd=tmp_path)

    stored = [file.read_text("utf-8") for file in tmp_path.glob(".ageval/**/*") if file.is_file()]
    assert "[redacted]" in done.stdout
    assert "sesame" not in "".join([done.stdout, done.stderr, *stored])


@pytest.mark.parametrize(
    ("settings", "url", "message"),
    [
        ([], "${CHAT_URL}", "never sends the case"),
        ([BODY], "${CHAT_ULR}", r"needs \$\{CHAT_ULR\}"),
        ([BODY], "chat", "names no server"),
        ([BODY], "${CHAT_URL}{{ input }}", "cannot choose the host"),
        ([BODY], "${CHAT_URL}/{{ setup.project }}", "the setup has no 'project'"),
        (['body = "{{ inptu }}"'], "${CHAT_URL}", "Did you mean 'input'"),
        (['body = "{{ input.txt }}"'], "${CHAT_URL}", "Did you mean 'text'"),
        ([BODY, 'headers = { X-Q = "{{ input.text }}" }'], "${CHAT_URL}", "line break"),
        ([BODY, 'graph = "a.py:b"'], "${CHAT_URL}", "both graph and url"),
        ([BODY, 'model = "openai:x"'], "${CHAT_URL}", "model goes only with prompt"),
    ],
)
def test_a_bad_setting_is_named_before_anything_is_sent(chat, settings, url, message):
    server = chat(fine, *settings, url=url)
    with pytest.raises(AgevalError, match=message):
        ask({"text": "two\nlines"})
    assert server.requests == []


@pytest.fixture
def unproxied(monkeypatch):
    for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("NO_PROXY", "127.0.0.1,[::1]"),
        ("no_proxy", "fd00::/8"),
        ("HTTPS_PROXY", "ftp://ann:sesame@127.0.0.1"),
        ("http_proxy", "http://ann:sesame"),
        ("SSL_CERT_FILE", "missing.pem"),
    ],
)
def test_a_variable_that_the_client_rejects_is_bad_set_up(
    chat, unproxied, monkeypatch, name, value
):
    server = chat(fine, BODY)
    monkeypatch.setenv(name, value)
    if name == "SSL_CERT_FILE" and httpx.__version__.startswith("0.27"):
        pytest.skip("this httpx ignores a missing file")
    with pytest.raises(AgevalError, match=name) as raised:
        ask()
    assert "sesame" not in str(raised.value) and server.requests == []


def test_a_proxy_is_used_but_not_for_this_machine(chat, unproxied, monkeypatch):
    with serving(fine) as proxy:
        monkeypatch.setenv("HTTP_PROXY", proxy.url)
        server = chat(fine, BODY)
        assert (ask()["status"], len(server.requests), proxy.requests) == ("pass", 1, [])
        chat(fine, BODY, url="http://chat.invalid/")
        assert (ask()["status"], proxy.requests[0].path) == ("pass", "http://chat.invalid/")


HOOKS = """
    import os, pathlib, time

    async def create(made, fail=False):
        made["project"] = "p1"
        if fail:
            raise RuntimeError(f"no upload with {os.environ['CHAT_AUTH']}")
        return {"folder": "f1"}

    def remove(made, seconds=0):
        time.sleep(seconds)
        pathlib.Path("removed").write_text(made["project"])

    def fail():
        raise RuntimeError("still there")
"""


@pytest.fixture
def hooked(chat, tmp_path):
    write(tmp_path / "hooks.py", HOOKS)

    def start(respond, setup="create", teardown="remove"):
        hooks = [f'setup = "hooks.py:{setup}"', f'teardown = "hooks.py:{teardown}"']
        url = "${CHAT_URL}/{{ setup.project }}/{{ setup.folder }}?code=${CHAT_AUTH}"
        return chat(respond, BODY, *hooks, url=url)

    return start


def test_what_the_setup_made_is_used_and_then_removed_though_cases_fail(hooked, tmp_path):
    server = hooked(lambda request: Raw(status=500))

    assert ask()["status"] == "error"
    assert server.requests[0].path.startswith("/p1/f1?")
    assert (tmp_path / "removed").read_text() == "p1"


def test_a_setup_that_fails_half_way_is_torn_down(hooked, tmp_path):
    hooked(fine, setup="create(fail=True)")

    with pytest.raises(AgevalError, match=r"hooks.py:\d+: RuntimeError: no upload with \[redacted"):
        ask()
    assert (tmp_path / "removed").read_text() == "p1"


def test_a_failed_teardown_is_reported_and_the_results_are_kept(hooked, tmp_path):
    hooked(fine, teardown="fail")

    done = cli("run", "chat", "--cases", "golden.jsonl", cwd=tmp_path, status=0)

    assert "hooks.py:fail failed" in done.stderr
    assert "The run is stored" in done.stdout


@pytest.mark.slow
def test_a_slow_teardown_in_a_worker_is_waited_for(hooked, tmp_path):
    hooked(fine, teardown="remove(seconds=6)")
    cli("run", "chat", "--cases", "golden.jsonl", "--workers", 1, cwd=tmp_path, status=0)
    assert (tmp_path / "removed").read_text() == "p1"


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM])
@pytest.mark.parametrize("options", [[], ["--workers", "1"]])
@pytest.mark.slow
def test_teardown_follows_a_signal(hooked, tmp_path, stop, options):
    asked, released = threading.Event(), threading.Event()
    hooked(lambda request: asked.set() or released.wait())
    command = support.command("run", "chat", "--cases", "golden.jsonl", *options)

    with subprocess.Popen(
        command,
        env=support.environment(),
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),  # a shell's & ignores it
    ) as process:
        try:
            assert asked.wait(120)
            process.send_signal(stop)
            assert process.wait(120) == 130
        finally:
            released.set()
            process.kill()

    assert (tmp_path / "removed").read_text() == "p1"
