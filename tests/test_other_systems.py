"""The commands work without what macOS or Windows lacks, which is taken away here."""

import errno
import json
import ntpath
import os
import shlex
import subprocess
import sys
import threading
from contextlib import contextmanager
from pathlib import Path, PureWindowsPath
from types import SimpleNamespace

import pytest

from ageval.cli.fix import _git_apply
from ageval.core.errors import AgevalError
from ageval.environment.cassette.observer import StartedCommand
from ageval.execution.variant import Variant
from ageval.storage.files import write_atomically
from ageval.targets.checkout import mirror
from ageval.workflows.init.scaffold import _relative_to_root
from tests.support import ROOT, cli, cli_process, environment, write, write_jsonl
from tests.targets.checkout.conftest import Repo

LIKE_MACOS = """
import os
from ageval.execution import launcher

launcher.CAN_FORK = False
vars(os).pop("fork", None)
"""
LIKE_WINDOWS = f"""{LIKE_MACOS}
import signal, warnings

for name in ("setitimer", "getitimer", "alarm", "SIGALRM"):
    vars(signal).pop(name, None)

def deny(*_, **__):
    raise OSError(22, "A required privilege is not held by the client")

os.symlink = deny
# No file of ageval's may depend on the locale's encoding.
warnings.filterwarnings("error", category=EncodingWarning, module="ageval")
"""
NO_UTF_8 = {
    "LC_ALL": "C",
    "PYTHONCOERCECLOCALE": "0",
    "PYTHONUTF8": "0",
    "PYTHONIOENCODING": "cp1252",
    "PYTHONWARNDEFAULTENCODING": "1",
}
AGENT = """
import sqlite3
from pathlib import Path

from langchain_core.language_models import SimpleChatModel
from langgraph.graph import START, StateGraph

HERE = Path(__file__).parent
database = sqlite3.connect(":memory:")  # which only the importing thread may use


class Scripted(SimpleChatModel):
    @property
    def _llm_type(self):
        return "scripted"

    def _call(self, messages, *_, **__):
        return "환불 가능" if "30일" in messages[0].content else "환불 불가"


def answer(state):
    print("처리 중 →")
    database.execute("SELECT 1")
    prompt = (HERE / "prompt.md").read_text("utf-8") + (HERE / "index/terms").read_text("utf-8")
    return {"text": Scripted().invoke([("system", prompt), ("user", state["text"])]).content}


graph = StateGraph(dict).add_node(answer).add_edge(START, "answer").compile()
"""
PROMPT = "친절하게 답하세요.\n\n환불은 30일 안에 됩니다.\n"
EDITED_PROMPT = "짧게 답하세요.\n\n환불은 14일 안에 됩니다.\n"


@pytest.fixture
def repo(tmp_path):
    repo = Repo(tmp_path / "my shop")
    repo.put("agent.py", AGENT)
    repo.put("prompt.md", PROMPT)
    repo.put(".gitignore", "index/\n__pycache__/\n")
    repo.put("index/terms", "약관")
    repo.put("ageval.toml", 'cases = "golden.jsonl"\ntarget = "agent.py:graph"\n')
    case = {"id": "환불", "input": {"text": "환불?"}, "expect": {"text": "환불 가능"}}
    write_jsonl(repo.root / "golden.jsonl", [case | {"critical": True}])
    repo.commit()
    return repo


@pytest.fixture(params=["macOS", "Windows"])
def run_there(request, repo, tmp_path):
    """Return a function that runs a command on the other system, and gives what it printed."""
    is_windows = request.param == "Windows"
    write(tmp_path / "site/sitecustomize.py", LIKE_WINDOWS if is_windows else LIKE_MACOS)
    temporary = tmp_path / "temporary"
    temporary.mkdir()
    if is_windows:  # as Git for Windows checks files out
        repo.git("config", "core.autocrlf", "true")
        for name in repo.git("ls-files").split():
            (repo.root / name).unlink()
        repo.git("checkout", ".")
    else:  # as /var is a link to /private/var
        (tmp_path / "var").symlink_to(temporary)
        temporary = tmp_path / "var"
    variables = NO_UTF_8 if is_windows else {}
    path = os.pathsep.join([str(tmp_path / "site"), str(ROOT)])

    def run(*arguments, status):
        done = subprocess.run(
            [sys.executable, "-m", "ageval", *arguments],
            cwd=repo.root,
            env=environment(PYTHONPATH=path, TMPDIR=str(temporary), **variables),
            capture_output=True,
            timeout=600,
        )
        assert done.returncode == status, done.stdout + done.stderr
        assert b"sitecustomize" not in done.stderr and not any(temporary.iterdir())
        return done.stdout.decode()

    run.edit = lambda: (repo.root / "prompt.md").write_text(
        EDITED_PROMPT, "utf-8", newline="\r\n" if is_windows else "\n"
    )
    return run


def test_a_diff_at_a_ref_finds_the_break_and_blame_its_sentence(run_there, repo):
    run_there.edit()
    # It begins with the whole diff.
    printed = run_there("blame", "@main", "--format", "json", "--report", "report.html", status=1)
    assert "환불 불가" in (repo.root / "report.html").read_text("utf-8")
    [culprit] = json.loads(printed)["blame"]["culprits"]
    said = json.dumps(culprit, ensure_ascii=False)
    assert culprit["cases"] == ["환불"] and "14일" in said


def test_what_is_recorded_there_replays_there_and_in_a_clone_here(run_there, repo, tmp_path):
    run_there("accept", "--record", "calls.jsonl", status=0)
    assert "PASS" in run_there("diff", "--replay", "calls.jsonl", status=0)
    repo.commit()
    repo.git("clone", "-q", "-c", "core.autocrlf=false", ".", str(tmp_path / "clone"))
    write(tmp_path / "clone/index/terms", "약관")
    cli("diff", "--replay", "calls.jsonl", cwd=tmp_path / "clone", status=0)


# What Windows does in another way


def mirror_of_a_mix(tmp_path):
    original, site = tmp_path.resolve() / "shop", tmp_path.resolve() / "scratch/site"
    settings = [str(original), str(site.with_name("tree")), True]
    write(site / mirror.SETTINGS_FILE, json.dumps(settings))
    return mirror.Mirror(site)


@pytest.mark.parametrize(
    ("line", "program"),
    [('"C:\\Program Files\\node.exe" server.js', "C:\\Program Files\\node.exe"), ("uv run", "uv")],
)
def test_a_mix_knows_the_program_of_a_command_line(tmp_path, line, program):
    event = ("subprocess.Popen", (None, line, None, None), sys._getframe())
    assert mirror_of_a_mix(tmp_path)._unwatched_program(*event) == program


def test_a_recording_depends_on_a_script_that_a_command_line_quotes(tmp_path):
    script = write(tmp_path / "my shop/server.py", "")
    command = StartedCommand((subprocess.list2cmdline(["python", str(script)]),), tmp_path)
    assert script in command.files()


def test_an_environment_that_the_copy_could_not_link_to_stays_where_it_is(tmp_path):
    mix = mirror_of_a_mix(tmp_path)
    write(mix.original / "env/conda-meta/history", "")
    module = write(mix.original / "env/Lib/json.py", "")
    assert mix.redirect(str(module)) == str(module)
    assert mix.redirect(str(write(mix.original / "new.py", ""))) == str(mix.copy / "new.py")


def test_the_path_in_a_link_loses_its_prefix(monkeypatch):
    monkeypatch.setattr(Path, "readlink", lambda _: PureWindowsPath(r"\\?\C:\shop\index"))
    assert str(mirror.read_link(Path("link"))) == r"C:\shop\index"


def test_one_thread_at_a_time_copies_into_a_mix(tmp_path):
    mix = mirror_of_a_mix(tmp_path)
    has_entered = threading.Event()

    def enter():
        with mix._copying():
            has_entered.set()

    with mix._copying():
        threading.Thread(target=enter).start()
        assert not has_entered.wait(0.3)
    assert has_entered.wait(30)


def test_a_file_is_replaced_once_its_reader_lets_go(tmp_path, monkeypatch):
    refusals = [PermissionError(errno.EACCES, "Access is denied")] * 2
    replace = Path.replace

    def refuse_at_first(draft, path):
        if refusals:
            raise refusals.pop()
        replace(draft, path)

    monkeypatch.setattr(Path, "replace", refuse_at_first)
    write_atomically(tmp_path / "run.json", ["{}"])
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [b"{}\n"]


# A read-only project


@pytest.mark.parametrize(
    ("arguments", "status"), [("mutate", 0), ("run", 2), ("accept", 2), ("diff @main", 2)]
)
def test_a_read_only_project_works_or_gets_one_line(repo, tmp_path, arguments, status):
    # Permissions would not stop root, which CI may be.
    read_only = f"""
        import errno, os, sys

        def refuse(event, arguments):
            is_write = event == "open" and arguments[2] & (os.O_WRONLY | os.O_RDWR)
            if is_write or event == "os.mkdir":
                path = os.path.abspath(str(arguments[0]))
                if path.startswith({str(repo.root)!r}) and not isinstance(arguments[0], int):
                    raise OSError(errno.EROFS, "Read-only file system", path)

        sys.addaudithook(refuse)
    """
    site = write(tmp_path / "site/sitecustomize.py", read_only).parent
    path = os.pathsep.join([str(site), str(ROOT)])
    done = cli_process(*arguments.split(), cwd=repo.root, status=status, PYTHONPATH=path)
    errors = [line for line in done.stderr.splitlines() if line.startswith("Error")]
    assert ["Read-only file system" in line for line in errors] == ([True] if status else [])


@contextmanager
def on_another_drive():
    """Make `os.path.relpath` fail as Windows' own does between two drives."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(os.path, "relpath", lambda *_: ntpath.relpath("D:\\runs", "C:\\project"))
        yield


def test_a_target_on_another_drive_has_no_version_at_a_ref(tmp_path):
    with pytest.raises(AgevalError, match="on another drive"), on_another_drive():
        Variant.from_target(f"{tmp_path / 'agent.py'}:graph@main", tmp_path)


def test_a_patch_on_another_drive_is_named_in_full(tmp_path):
    top, file = tmp_path / "project", tmp_path / "fix.patch"
    result = SimpleNamespace(patch=SimpleNamespace(top=top), file=file, applied=False)
    with on_another_drive():
        command = _git_apply(result)
    assert shlex.split(command) == ["git", "-C", str(top), "apply", file.resolve().as_posix()]


def test_init_names_a_target_on_another_drive_in_full(tmp_path):
    file = write(tmp_path / "agent.py", "")
    with on_another_drive():
        target = _relative_to_root(f"{file}:graph", tmp_path / "project")
    assert target == f"{file.as_posix()}:graph"
