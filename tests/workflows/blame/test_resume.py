"""Stopping `blame` and `fix` with a signal. The model is scripted, and counts its requests."""

import json
import os
import random
import signal
import subprocess
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from tests.instrument.provider import chat
from tests.support import cli_json, command, environment, write_jsonl
from tests.targets.checkout.conftest import repo  # noqa: F401

pytestmark = pytest.mark.slow

BOT = """
    import os
    from pathlib import Path
    import httpx
    from langchain_core.tools import tool

    @tool
    def pay(amount: int) -> str:
        \"""Pay.\"""
        with open(os.environ["LEDGER"], "a") as ledger:
            print(amount, file=ledger)
        return "paid"

    def answer(question):
        prompt = Path(__file__).with_name("prompt.md").read_text()
        messages = [{"role": "system", "content": prompt}, {"role": "user", "content": question}]
        body = {"model": "m", "messages": messages}
        reply = httpx.post(os.environ["MODEL"], json=body, trust_env=False).json()
        pay.invoke({"amount": 5})
        return reply["choices"][0]["message"]["content"]
"""
OLD = "Be kind.\nKnow refunds.\n\nBe brief.\n"
NEW = "Be kind.\nKnow rebates.\n\nBe short.\n"
PATCHED = NEW.replace("rebates", "refunds")


class Model(BaseHTTPRequestHandler):
    """It is right if the prompt has its subject. In place of one reply, it calls `stop`."""

    def log_message(self, *_):
        pass

    def do_POST(self):
        asked = json.loads(self.rfile.read(int(self.headers["content-length"])))
        prompt, question = (message["content"] for message in asked["messages"])
        if len(self.server.answered) == self.server.stops_after:
            self.server.stops_after = None
            self.server.stop()
            return
        self.server.answered.append((prompt, question))
        verdict = "right" if "refunds" in prompt else "wrong"
        body = json.dumps(chat(f"{random.choice(['Well,', 'So,'])} {verdict}", False, False))
        self.send_response(200)
        self.send_header("content-type", "application/json")
        self.end_headers()
        self.wfile.write(body.encode())


@pytest.fixture
def model():
    with ThreadingHTTPServer(("127.0.0.1", 0), Model) as server:
        server.answered, server.stops_after = [], None
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.shutdown()


@pytest.mark.parametrize("name", ["blame", "fix"])
def test_a_search_that_signals_stop_repeats_no_reply_and_no_effect(repo, tmp_path, model, name):  # noqa: F811
    repo.put("bot.py", BOT)
    repo.put("prompt.md", OLD)
    repo.put("ageval.toml", 'cases = "golden.jsonl"\ntarget = "bot.py:answer"')
    cases = [{"id": text, "input": text, "checks": [{"contains": "right"}]} for text in "abcd"]
    write_jsonl(repo.root / "golden.jsonl", cases)
    repo.commit()
    repo.put("prompt.md", NEW)
    ledger = tmp_path / "ledger"
    url = f"http://127.0.0.1:{model.server_port}/v1/chat/completions"
    variables = {"LEDGER": str(ledger), "MODEL": url}

    def stop(answers, number, *flags):
        """Signal the whole group as a terminal does, or else only the command."""
        send = os.killpg if number == signal.SIGINT else os.kill
        model.stops_after = answers
        with subprocess.Popen(
            command(name, *flags), env=environment(**variables), start_new_session=True
        ) as process:
            model.stop = lambda: (send(process.pid, number), process.wait())
            return process.wait(timeout=300)

    def codes(report):
        return [diagnostic["code"] for diagnostic in report["diagnostics"]]

    whole = cli_json(name, cwd=repo.root, **variables)
    requests, effects = model.answered, ledger.read_text()
    model.answered = []
    ledger.unlink()

    # Each falls after the first case of a mix that has several, or of the check of the patch.
    first = requests.index((OLD.replace("refunds", "rebates"), "c"))
    second = len(requests) - 1 - requests[::-1].index((PATCHED, "d"))
    assert stop(first, signal.SIGINT) == 130
    assert stop(second, signal.SIGKILL, "--resume") == -signal.SIGKILL
    resumed = cli_json(name, "--resume", cwd=repo.root, **variables)
    assert "nothing_to_resume" not in codes(resumed)

    # A stop after the search, such as while an alert is sent, loses nothing either.
    again = cli_json(name, "--resume", cwd=repo.root, **variables)
    assert "nothing_to_resume" in codes(again)
    assert (model.answered, ledger.read_text()) == (requests, effects)
    assert whole["blame"]["culprits"][0]["proven"]
    for report in (resumed, again):
        assert (report["blame"], report.get("fix")) == (whole["blame"], whole.get("fix"))
