"""A side at a ref is that ref, and whole."""

import os
import sys
from pathlib import Path

import pytest

from ageval.core.git import file_at
from tests.support import write
from tests.targets.checkout.conftest import Repo

READ = "Path('word.txt').read_text()"


def test_a_submodule_is_at_the_refs_commit(repo, tmp_path):
    library = Repo(tmp_path / "library")
    library.put("word.txt", "right")
    library.commit()
    repo.git("submodule", "add", "-q", str(library.root), "words")
    repo.answer("Path('words/word.txt').read_text()")
    repo.commit()
    repo.put("words/word.txt", "wrong")
    assert repo.diff().broken == ["refund"]


def test_a_path_above_the_repository_leads_where_it_does_in_the_working_tree(repo):
    write(repo.root.parent / "shared" / "word.txt", "right")
    repo.answer("Path('../shared/word.txt').read_text()")
    repo.commit()
    repo.answer("'wrong'")
    assert repo.diff().broken == ["refund"]


@pytest.mark.parametrize("ignored", ["", "link"])
def test_an_absolute_link_stays_inside_the_copy(repo, ignored):
    (repo.root / "link").symlink_to(repo.put("word.txt", "right"))
    repo.put(".gitignore", ignored)
    repo.answer("Path('link').read_text()")
    repo.commit()
    repo.put("word.txt", "wrong")
    assert repo.diff().broken == ["refund"]


def test_what_git_ignores_is_copied_where_links_are_denied(repo, monkeypatch):
    def deny(*_):
        raise PermissionError("A required privilege is not held by the client")

    repo.put(".gitignore", "index/")
    repo.put("index/word.txt", "right")
    repo.answer("Path('index/word.txt').read_text()")
    repo.commit()
    repo.answer("'wrong'")
    monkeypatch.setattr(Path, "symlink_to", deny)
    assert repo.diff().broken == ["refund"]


def test_a_committed_file_of_variables_is_the_refs(repo):
    repo.put("ageval.toml", 'targets.bot = { graph = "bot.py:answer", env = "bot.env" }')
    repo.put("bot.env", "WORD=right")
    repo.answer("os.environ['WORD']")
    repo.commit()
    repo.put("bot.env", "WORD=wrong")
    assert repo.diff("bot").broken == ["refund"]


def test_a_variable_that_names_the_working_tree_names_the_copy(repo, monkeypatch):
    monkeypatch.setenv("PROMPTS", str(repo.root))
    repo.put("word.txt", "right")
    repo.answer("Path(os.environ['PROMPTS'], 'word.txt').read_text()")
    repo.commit()
    repo.put("word.txt", "wrong")
    assert repo.diff().broken == ["refund"]


@pytest.mark.parametrize("named", ["'-m', 'shop.server'", "ROOT + '/src/shop/server.py'"])
def test_a_child_runs_the_refs_code_whatever_environment_it_is_given(repo, tmp_path, named):
    """As an MCP client starts its server, under an editable install."""
    version = f"python{sys.version_info[0]}.{sys.version_info[1]}"
    write(tmp_path / "base" / "lib" / version / "site-packages" / "a.pth", str(repo.root / "src"))
    python = os.path.realpath(sys.executable)  # outside a venv, which has no user's site
    command = f"[{python!r}, {named.replace('ROOT', repr(str(repo.root)))}]"
    given = {"PYTHONUSERBASE": str(tmp_path / "base"), "PYTHONDONTWRITEBYTECODE": "1"}
    repo.answer(f"subprocess.check_output({command}, env={given}, text=True).strip()")
    repo.put("src/shop/server.py", "print('right')")
    repo.commit()
    repo.put("src/shop/server.py", "print('wrong')")
    diff = repo.diff()
    assert (diff.broken, diff.new.result("refund").typical.output) == (
        ["refund"],
        {"label": "wrong"},
    )


def test_a_deleted_module_is_found_in_an_editable_namespace(repo, tmp_path, monkeypatch):
    repo.put("libs/acme/rules.py", "WORD = 'right'")
    repo.answer("__import__('acme.rules').rules.WORD")
    repo.commit()
    (repo.root / "libs/acme/rules.py").unlink()
    finder = f"""
        import sys
        from importlib.machinery import ModuleSpec
        class Finder:
            def find_spec(name, path=None, target=None):
                if name == "acme":
                    spec = ModuleSpec(name, None, is_package=True)
                    spec.submodule_search_locations = [{str(repo.root / "libs/acme")!r}]
                    return spec
        sys.meta_path.append(Finder)
    """
    site = write(tmp_path / "site" / "sitecustomize.py", finder).parent
    monkeypatch.setenv("PYTHONPATH", str(site))
    assert repo.diff().broken == ["refund"]


def test_a_hook_in_a_linked_worktree_finds_its_own_repository(repo, tmp_path, monkeypatch):
    repo.put("service/bot.py", "def answer(_): return {'label': 'right'}")
    repo.commit()
    repo.git("worktree", "add", "-q", str(tmp_path / "linked"), "-b", "work")
    monkeypatch.setenv("GIT_DIR", str(repo.root / ".git" / "worktrees" / "linked"))
    monkeypatch.chdir(tmp_path / "linked" / "service")
    assert repo.diff().verdict == "pass"


def test_files_pass_through_gits_filters(repo):
    for way in ("clean", "smudge"):
        repo.git("config", f"filter.rot.{way}", "tr a-z n-za-m")
    repo.put(".gitattributes", "*.txt filter=rot")
    word = repo.put("word.txt", "right")
    repo.answer(READ)
    repo.commit()
    repo.put("word.txt", "wrong")
    assert (repo.diff().broken, file_at(word, "main")) == (["refund"], b"right")
