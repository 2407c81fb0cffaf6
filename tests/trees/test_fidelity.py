"""Where a side at a ref is not that ref, or not whole, the verdict is no pass."""

import shutil

import pytest

from tests.trees.conftest import Repo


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
    assert "read cache/word, which the old side had written" in doubt_of(repo.diff())
