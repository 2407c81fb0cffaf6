"""Where a side at a ref is not that ref, or not whole, the verdict is no pass."""

import json
import os
import shutil
import sys
from http.server import BaseHTTPRequestHandler, HTTPServer
from threading import Thread

import pytest

import ageval
from tests.support import write
from tests.targets.checkout.conftest import CASES, Repo


@pytest.fixture(autouse=True)
def with_an_ordinary_case(repo):
    """A critical case that fails on both sides would block, whatever the doubts."""
    repo.is_critical = False


def doubt_of(diff):
    assert (diff.verdict, diff.reasons[0]) == ("inconclusive", "unfaithful")
    return diff.findings[0].text


def test_a_tracked_file_that_is_read_by_its_absolute_path(repo):
    word = repo.put("word.txt", "right")
    repo.answer(f"Path({str(word)!r}).read_text()")
    repo.commit()
    assert repo.diff().verdict == "pass"
    repo.put("word.txt", "wrong")
    assert "read word.txt from the working tree" in doubt_of(repo.diff())


@pytest.mark.parametrize(
    "read",
    [
        "Path('data/word.txt').read_text()",
        "''.join(each.read_text() for each in Path('data').glob('*.txt'))",
    ],
)
def test_data_that_was_never_committed(repo, read):
    repo.answer(read)
    repo.commit()
    repo.put("data/word.txt", "right")
    repo.answer(f"{read}.upper()")
    assert "data" in doubt_of(repo.diff())
    repo.put(".git/info/exclude", "data/")  # the remedy
    assert repo.diff().broken == ["refund"]


def test_a_new_file_is_no_doubt_where_the_old_side_passes(repo):
    repo.answer("'right'")
    repo.commit()
    repo.put("word.txt", "right")
    repo.answer("Path('word.txt').read_text()")
    assert repo.diff().verdict == "pass"


def test_a_package_that_is_no_longer_installed(repo):
    repo.answer("__import__('gone_for_good').WORD")
    repo.commit()
    repo.answer("'wrong'")
    assert "No module named 'gone_for_good'" in " ".join(each.text for each in repo.diff().findings)


def test_a_submodule_whose_commit_is_gone(repo, tmp_path):
    library = Repo(tmp_path / "library")
    library.put("word.txt", "right")
    library.commit()
    repo.git("submodule", "add", "-q", str(library.root), "words")
    repo.answer("''.join(each.read_text() for each in Path('words').glob('*.txt'))")
    repo.commit()
    (repo.root / "words" / ".git").unlink()
    shutil.rmtree(repo.root / ".git" / "modules")
    repo.answer("'wrong'")
    assert "the submodule words" in doubt_of(repo.diff())


def test_a_child_that_ignores_its_environment(repo):
    repo.answer("subprocess.check_output([sys.executable, '-I', '-c', 'print(1)'], text=True)")
    repo.commit()
    assert "Leave out -I" in doubt_of(repo.diff())


def test_a_cache_on_disk_that_the_old_side_fills(repo):
    cached = "(C.exists() and C.read_text()) or (C.write_text({0!r}) and {0!r})"
    cached = cached.replace("C.", "Path('cache/word').")
    repo.put(".gitignore", "cache/")
    repo.put("cache/.keep", "")
    repo.answer(cached.format("right"))
    repo.commit()
    repo.answer(cached.format("wrong"))
    assert repo.diff().broken == ["refund"]
    assert (repo.root / "cache/word").read_text() == "wrong"


def test_a_cache_that_is_saved_whether_or_not_it_changed(repo):
    cached = "(word := C.read_text() or {!r}) and C.write_text(word) and word"
    cached = cached.replace("C.", "Path('cache').")
    repo.put(".gitignore", "cache")
    repo.put("cache", "")
    repo.answer(cached.format("right"))
    repo.commit()
    repo.answer(cached.format("wrong"))
    assert repo.diff().broken == ["refund"]


def test_a_cache_that_both_sides_name_by_its_absolute_path(repo):
    repo.put(".gitignore", "cache")
    cached = "(word := C.read_text() or {!r}) and C.write_text(word) and word"
    cached = cached.replace("C.", f"Path({str(repo.put('cache', ''))!r}).")
    repo.answer(cached.format("right"))
    repo.commit()
    repo.answer(cached.format("wrong"))
    assert "read cache, which the old side had written" in doubt_of(repo.diff())


def test_a_file_that_each_side_writes_before_it_reads_it_is_no_cache(repo):
    repo.put(".gitignore", "draft")
    repo.put("draft", "")
    repo.answer("Path('draft').write_text('right') and Path('draft').read_text()")
    repo.commit()
    diff = repo.diff()
    assert (diff.verdict, diff.warnings) == ("pass", [])


def test_a_variable_that_has_since_been_renamed(repo, monkeypatch):
    repo.answer("os.environ['OLD_WORD']")
    repo.commit()
    monkeypatch.setenv("NEW_WORD", "right")
    repo.answer("os.environ['NEW_WORD'].upper()")
    assert "KeyError: 'OLD_WORD'" in " ".join(each.text for each in repo.diff().findings)


@pytest.mark.parametrize(
    "read",
    [
        "Path('built/index').read_text()",
        "subprocess.getoutput(sys.executable + ' reader.py')",
    ],
)
def test_a_failure_after_reading_an_ignored_file_that_is_newer_than_the_commit(repo, read):
    repo.put(".gitignore", "built/")
    repo.put("reader.py", "print(open('built/index').read())")
    repo.answer(read)
    repo.commit()
    index = repo.put("built/index", "wrong")
    assert "read built/index, which git ignores and which is newer" in doubt_of(repo.diff())
    os.utime(index, (1e9, 1e9))
    assert repo.diff().verdict == "pass"


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux lists a process's open files")
def test_a_newer_ignored_file_that_native_code_holds_open(repo):
    repo.put(".gitignore", "index")
    repo.answer("__import__('ctypes').CDLL(None).open(b'index', os.O_RDONLY) and 'wrong'")
    repo.commit()
    repo.put("index", "wrong")
    assert "read index, which git ignores" in doubt_of(repo.diff())


def test_a_newer_ignored_file_is_no_doubt_where_the_side_passes(repo):
    repo.put(".gitignore", "index")
    repo.answer("Path('index').read_text()")
    repo.commit()
    repo.put("index", "right")
    diff = repo.diff()
    assert (diff.verdict, diff.warnings) == ("pass", [])


def test_variables_and_packages_are_no_doubt_however_new(repo):
    names = [".env", "env/pyvenv.cfg", "web/node_modules/word"]
    repo.put(".gitignore", ".env\nenv/\nweb/")
    repo.answer(f"''.join(Path(name).read_text() for name in {names})")
    repo.commit()
    for name in names:
        repo.put(name, "A=1")
    assert repo.diff().verdict == "pass"


def test_a_failure_on_other_packages_than_the_commit_declares(repo):
    repo.put("requirements.txt", "click==1.0\npyyaml>=1\nnot-installed-anywhere")
    repo.answer("'wrong'")
    repo.commit()
    repo.put("requirements.txt", "click>=8\npyyaml>=2\nnot-installed-anywhere")
    assert "other packages than it declares (click==1.0)" in doubt_of(repo.diff())


def install(source, site):
    """As pip leaves it."""
    shutil.copytree(source / "words", site / "words", dirs_exist_ok=True)
    origin = {"url": source.as_uri(), "dir_info": {}}
    write(site / "words-1.dist-info/direct_url.json", json.dumps(origin))
    write(site / "words-1.dist-info/RECORD", "words/__init__.py,,\n")


def test_a_package_of_the_repository_that_is_installed_as_a_copy(repo, tmp_path, monkeypatch):
    library, site = repo.root / "libs/words", tmp_path / "site-packages"
    repo.put("libs/words/words/__init__.py", "WORD = 'right'")
    repo.answer("__import__('words').WORD")
    repo.commit()
    install(library, site)
    monkeypatch.syspath_prepend(site)
    assert repo.diff().verdict == "pass"
    repo.put("libs/words/words/__init__.py", "WORD = 'wrong!'")
    assert "pip install -e ./libs/words" in doubt_of(repo.diff())  # the new side's is stale
    install(library, site)
    assert "the installed copy of words" in doubt_of(repo.diff())  # the old side's is
    repo.answer("'right'")
    repo.commit()
    repo.put("libs/words/words/__init__.py", "WORD = 'unused'")
    assert repo.diff().verdict == "pass"


def test_one_service_at_two_refs(repo):
    class Service(BaseHTTPRequestHandler):
        def do_POST(self):
            self.rfile.read(int(self.headers["Content-Length"]))
            self.send_response(200)
            self.end_headers()
            self.wfile.write(b'{"answer": "right"}')

    cases = [CASES[0] | {"expect": {"answer": "right"}}]
    with HTTPServer(("127.0.0.1", 0), Service) as server:
        Thread(target=server.serve_forever, daemon=True).start()
        target = f'[targets.api]\nurl = "http://127.0.0.1:{server.server_port}"\n'
        repo.put("ageval.toml", target + 'body = { text = "{{ input }}" }')
        repo.commit()
        same = ageval.diff("api@main", "api", cases)
        repo.put("ageval.toml", target + 'body = { text = "{{ input }}", version = 2 }')
        other = ageval.diff("api@main", "api", cases)
        server.shutdown()
    assert "the same service" in doubt_of(same) and other.verdict == "pass"
