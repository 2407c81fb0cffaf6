"""Which edits change the digest of a function that a user names."""

import pytest

from ageval.core.syntax import digest_definition, digest_with_imports
from tests.support import write

FILES = {
    "checks.py": """
        import limits
        from operator import le as fits, ne
        from helpers import passed_on, size

        def short(answer):
            from shapes.nested import SLACK
            return fits(size(answer), limits.LONGEST + SLACK)
    """,
    "limits.py": "LONGEST = 40\nUNUSED = 1",
    "helpers.py": """
        def size(text):
            return len(text)

        def passed_on(answer):
            return answer.islower()
    """,
    "shapes/nested.py": "SLACK = 2",
}


@pytest.fixture
def changes(tmp_path):
    for name, text in FILES.items():
        write(tmp_path / name, text)

    def changes(digest, function, name, old, new):
        before, text = digest(f"checks.py:{function}", tmp_path), (tmp_path / name).read_text()
        assert old in text
        write(tmp_path / name, text.replace(old, new))
        return digest(f"checks.py:{function}", tmp_path) != before

    return changes


@pytest.mark.parametrize(
    ("edit", "counts"),
    [
        (("short", "limits.py", "40", "400"), True),
        (("short", "helpers.py", "len(text)", "len(text.split())"), True),
        (("short", "checks.py", "le as fits", "ge as fits"), True),
        (("short", "shapes/nested.py", "2", "20"), True),
        (("passed_on", "helpers.py", "islower", "isascii"), True),
        (("short", "limits.py", "UNUSED = 1", "UNUSED = 10"), False),
        (("short", "helpers.py", "islower", "isascii"), False),
        (("short", "checks.py", ", ne", ", ne, eq"), False),
        (("short", "helpers.py", "len(text)", "len(text)  # in characters"), False),
    ],
    ids=str,
)
def test_a_check_follows_what_it_imports_and_nothing_else(changes, edit, counts):
    assert changes(digest_with_imports, *edit) == counts


def test_a_fixture_stops_at_its_own_file(changes):
    assert not changes(digest_definition, "short", "limits.py", "40", "400")
    assert changes(digest_definition, "short", "checks.py", " + SLACK", "")
