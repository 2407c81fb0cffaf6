"""What a side at a ref or a mix does to the files that git ignores stays in its own copy."""

import os
import sqlite3
import subprocess
import sys
from contextlib import closing

import pytest

from ageval.targets.checkout import checkout as checkout_module
from ageval.targets.checkout.checkout import checkout
from ageval.targets.checkout.fidelity import MirrorNotes
from ageval.targets.checkout.files import FileOverrides

CHANGES = """
import os, shutil, sqlite3
from pathlib import Path
with open("data/log", "a") as log:
    log.write("+")
assert Path("data/log").read_text() == "kept+"
Path("data/current/a").write_text("new")
assert Path("data/deep/a").read_text() == "new"
Path("data/deep/made").touch()
os.makedirs("data/deep/more/folders")
os.rename("data/deep/b", "data/moved")
os.truncate("data/moved", 0)
with sqlite3.connect("data/shop.db") as shop:
    assert shop.execute("delete from orders").rowcount == 1
Path(os.environ["STORE"]).write_text("new")
os.remove("data/other/c")
shutil.rmtree("data")
"""


@pytest.fixture
def shop(repo):
    repo.put(".gitignore", "data/\nstore\n.venv/")
    repo.commit()
    for name in ("data/log", "data/deep/a", "data/deep/b", "data/other/c", "store"):
        repo.put(name, "kept")
    (repo.root / "data/current").symlink_to("deep")
    with closing(sqlite3.connect(repo.root / "data/shop.db")) as database:
        database.executescript("create table orders (id); insert into orders values (1)")
    return repo


def contents(root):
    files = (each for each in root.rglob("*") if ".git" not in each.parts)
    return {each: each.is_file() and each.read_bytes() for each in files}


def python(copy, program):
    variables = {"PYTHONPATH": str(copy.site), "STORE": str(copy.original / "store")}
    command = [sys.executable, "-c", program]
    return subprocess.run(
        command, cwd=copy.copy, env=os.environ | variables, capture_output=True, text=True
    )


@pytest.mark.parametrize("overrides", [None, FileOverrides()], ids=["commit", "mix"])
def test_python_changes_only_the_copy(shop, overrides):
    before = contents(shop.root)
    with checkout("main", shop.root, overrides) as copy:
        assert python(copy, CHANGES).stderr == ""
        assert not (copy.copy / "data").exists()
    assert contents(shop.root) == before


def test_another_program_changes_only_the_copy_of_a_mix(shop):
    before = contents(shop.root)
    with checkout("main", shop.root, FileOverrides()) as copy:
        script = "echo new > store; echo new > data/current/a; rm -r data/deep/"
        subprocess.run(script, shell=True, cwd=copy.copy, check=True)
    assert contents(shop.root) == before


def test_a_mix_may_not_write_by_an_absolute_path(shop):
    with checkout("main", shop.root, FileOverrides()) as copy:
        done = python(copy, f"import shutil; shutil.rmtree({str(shop.root / 'data')!r})")
    assert "may not change" in done.stderr and (shop.root / "data/log").exists()


def test_packages_and_what_is_large_are_linked_and_not_copied(shop, monkeypatch):
    monkeypatch.setattr(checkout_module, "MAX_COPIED_BYTES", 100)
    shop.put(".venv/pyvenv.cfg", "")
    with checkout("main", shop.root, FileOverrides()) as copy:
        names = (".venv", "data/shop.db", "data", "data/log")
        assert [(copy.copy / name).is_symlink() for name in names] == [True, True, False, False]


@pytest.mark.parametrize(
    "program",
    [
        "import subprocess; subprocess.run('>store; rm -r data/deep/', shell=True, check=True)",
        "import os; assert os.system('echo > data/current/a') == 0",
        "import runpy, os; runpy.run_path(os.path.abspath('native.py'))",
    ],
)
def test_what_is_large_is_copied_before_code_runs_that_cannot_be_seen(shop, monkeypatch, program):
    monkeypatch.setattr(checkout_module, "MAX_COPIED_BYTES", 0)
    monkeypatch.setattr(checkout_module, "MAX_COPIED_ENTRIES", 0)
    shop.put("native.py", "import ctypes; assert ctypes.CDLL(None).unlink(b'data/log') == 0")
    shop.commit()
    before = contents(shop.root)
    with checkout("main", shop.root, FileOverrides()) as copy:
        assert python(copy, program).stderr == ""
    assert contents(shop.root) == before


def test_a_mix_starts_no_program_if_the_ignored_files_are_too_large_to_copy(shop):
    with (shop.root / "data/index").open("wb") as sparse:
        sparse.truncate(3 << 30)
    harmless = "import platform, subprocess, sys; platform.processor()\n"
    harmless += "subprocess.run([sys.executable, '-c', ''], check=True)"
    with checkout("main", shop.root, FileOverrides()) as copy:
        assert python(copy, harmless).stderr == ""
        assert "may not run" in python(copy, "import os; os.system('echo > data/index')").stderr
        assert [each.code for each in MirrorNotes(copy).take()[0]] == ["mix_too_large"]
    assert (shop.root / "data/index").stat().st_size == 3 << 30
