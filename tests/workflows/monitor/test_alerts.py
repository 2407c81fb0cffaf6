import json
import re
import shutil
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from importlib.util import find_spec
from pathlib import Path

import pytest

from tests.support import ROOT, cli, cli_json, require, said_by_langgraph, write, write_jsonl

SECRET = "s3cr3tpath"


class Receiver(BaseHTTPRequestHandler):
    def do_POST(self):
        self.server.got.append(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
        self.send_response(self.server.status)
        self.end_headers()

    def log_message(self, *_):
        pass


@pytest.fixture
def receiver():
    require(find_spec("apprise"), "the notify extra is not installed")
    with HTTPServer(("127.0.0.1", 0), Receiver) as server:
        server.got, server.status = [], 200
        server.url = f"json://127.0.0.1:{server.server_port}/{SECRET}"
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        yield server
        server.shutdown()


def assert_kept_secret(done, project):
    assert SECRET not in done.stdout + done.stderr
    files = [path for path in (project / ".ageval").rglob("*") if path.is_file()]
    assert not [path for path in files if SECRET.encode() in path.read_bytes()]


def test_only_a_bad_verdict_is_sent(project, receiver):
    cli("accept", cwd=project, status=0)
    cli("diff", "--notify", receiver.url, cwd=project, status=0)
    write(project / "broken", "pay")
    cli("run", "--notify", receiver.url, cwd=project, status=0)
    assert receiver.got == []
    done = cli("diff", "--exit-zero", cwd=project, status=0, AGEVAL_NOTIFY=receiver.url)
    (message,) = receiver.got
    assert "regression" in message["title"]
    assert "Broken: pay (cites: no source is cited)" in message["message"]
    assert re.search("Why: .*faq → news", message["message"])
    assert_kept_secret(done, project)


def test_an_inconclusive_run_is_sent(project, receiver):
    write(project / "down.py", "def ask(input): raise ConnectionError('no route')")
    cli("run", "down.py:ask", "--limit", 1, "--notify", receiver.url, cwd=project, status=3)
    (message,) = receiver.got
    assert "inconclusive" in message["title"] and "no route" in message["message"]


@pytest.mark.parametrize(
    ("name", "text", "cause"),
    [
        ("ageval.toml", "casse = 1", "casse"),
        ("ageval.toml", 'cases = "gone.jsonl"\ntarget = "agent.py:graph"', "gone.jsonl"),
        ("agent.py", "import nowhere", "nowhere"),
    ],
)
def test_a_run_that_cannot_start_is_sent(project, receiver, name, text, cause):
    write(project / name, text)
    write(project / ".env", f"AGEVAL_NOTIFY={receiver.url}")
    cli("run", cwd=project, status=2)
    (message,) = receiver.got
    assert "could not run" in message["title"] and cause in message["message"]


@pytest.mark.parametrize(
    ("name", "text"),
    [
        (".env", "SHOP_KEY=hunter2hunter2"),
        ("langgraph.json", '{"env": "local.env"}'),
        ("ageval.toml", '[targets.shop]\nenv = "local.env"'),
        ("ageval.toml", '[targets.shop]\nenv = { SHOP_KEY = "hunter2hunter2" }'),
    ],
)
def test_the_cause_of_a_failure_is_sent_without_secrets(project, receiver, name, text):
    write(project / "local.env", "SHOP_KEY=hunter2hunter2")
    write(project / "agent.py", "import os\nraise ValueError('refused ' + os.environ['SHOP_KEY'])")
    write(project / "ageval.toml", "[targets.shop]")
    write(project / name, text)
    with (project / "ageval.toml").open("a") as settings:
        settings.write('\ngraph = "agent.py:graph"\n[targets.other]\nenv = "gone.env"')
    cli("run", "shop", "--cases", "golden.jsonl", "--notify", receiver.url, cwd=project, status=2)
    (message,) = receiver.got
    assert "refused ［redacted］" in message["message"]


def test_a_failed_delivery_changes_no_verdict_and_shows_no_url(project, receiver):
    talkative = """
        import logging, sys
        logging.basicConfig(level=1)
        def old(input): return {"answer": "ok", "sources": ["a"]}
        def new(input): return {"answer": sys.argv[-1], "sources": []}
    """
    write(project / "loud.py", talkative)
    receiver.status = 500
    done = cli(
        "diff", "loud.py:old", "loud.py:new", "--notify", receiver.url, cwd=project, status=1
    )
    assert receiver.got and "was not delivered" in done.stderr
    assert_kept_secret(done, project)


@pytest.mark.parametrize("url", [SECRET, f"nothing://{SECRET}", f"json://[{SECRET}"])
def test_a_malformed_url_is_refused_and_not_shown(project, receiver, url):
    done = cli("run", "--notify", url, cwd=project, status=2)
    assert "none that Apprise knows" in done.stderr and not (project / ".ageval").exists()
    assert_kept_secret(done, project)


def test_a_missing_extra_is_named_before_anything_runs(project):
    write(project / "hidden" / "apprise.py", "raise ImportError('No module named apprise')")
    done = cli("run", "--notify", "x", cwd=project, status=2, PYTHONPATH=str(project / "hidden"))
    assert "pip install '.[notify]'" in done.stderr and not (project / ".ageval").exists()


def test_users_text_mentions_nobody(project, receiver):
    name = "<!channel> @everyone <@U1> [a](https://example.com) *b* `c`"
    case = {"id": name, "input": {"question": "pay"}, "checks": [{"cites": True}]}
    write_jsonl(project / "golden.jsonl", [case])
    cli("accept", cwd=project, status=0)
    write(project / "broken", "pay")
    cli("diff", "--notify", receiver.url, cwd=project, status=1)
    text = receiver.got[0]["message"]
    assert "everyone" in text and not re.search(r"[<>@\[\]*`]|://", text)


def test_the_cron_line_of_the_docs_runs_in_an_empty_environment(project, receiver):
    require(shutil.which("flock"), "flock is not installed")
    page = (ROOT / "docs" / "watching.md").read_text(encoding="utf-8")
    line = re.search(r"^(?:[\d*]+ ){5}(cd .* diff .*)$", page, re.MULTILINE)[1]
    assert "%" not in line  # cron would read it as a line break
    (project / ".venv").symlink_to(Path(sys.executable).parent.parent)
    write(project / ".env", f"AGEVAL_NOTIFY={receiver.url}")
    cli("accept", cwd=project, status=0)
    write(project / "broken", "pay")
    script = line.replace("/srv/agent", str(project))
    done = subprocess.run(["/bin/sh", "-c", script], env={}, stdin=subprocess.DEVNULL, cwd="/")
    log = (project / "ageval.log").read_bytes().decode()
    assert done.returncode == 1 and log.startswith(said_by_langgraph() + "REGRESSION"), log
    assert "\x1b" not in log and "\r" not in log
    assert len(receiver.got) == len(list(project.glob("reports/*.md"))) == 1
    assert cli_json("history", cwd=project)["runs"][-1]["verdict"] == "regression"
