"""No command prints a line that a CI server would obey."""

import json

import pytest

from tests.core.test_ci_commands import HOSTILE, commands_in
from tests.support import cli, write


@pytest.mark.parametrize("flags", [[], pytest.param(["--workers", "1"], marks=pytest.mark.slow)])
def test_users_text_is_no_command(shop, flags):
    shop.cases[0]["id"] = HOSTILE
    shop.save_cases()
    cli("accept", cwd=shop.root, status=0)
    shop.edit()
    rules = shop.root / "rules.py"
    write(rules, f"{rules.read_text()}\nprint({HOSTILE!r})")
    diff = cli("diff", "--format", "json", *flags, cwd=shop.root, status=1)
    assert json.loads(diff.stdout)["broken"] == [HOSTILE]
    shown = cli("show", cwd=shop.root)
    case = cli("show", "--case", HOSTILE, cwd=shop.root)
    error = cli("show", "--case", f"x{HOSTILE}", cwd=shop.root, status=2)
    for done in (diff, shown, case, error):
        assert "teamcity" in done.stdout + done.stderr
        assert not commands_in(done.stdout + done.stderr)
