"""The project's files that a command, such as a local MCP server's, depends on."""

import runpy

import pytest

from ageval.environment.cassette import observer
from ageval.environment.cassette.observer import StartedCommand
from ageval.instrument import patches
from tests.support import write

FILES = {
    "server.py": "import words\nopen('policy.txt')",
    "words.py": "",
    "policy.txt": "",
    "unused.py": "",
    "tools/main.py": "from helper import x",
    "tools/helper.py": "",
    "src/ageval/cli.py": "import words",
    "server.mjs": "import {a} from './lib/a.js';\nconst b = require('./lib');",
    "lib/a.ts": "",
    "lib/index.js": "",
    "start.sh": "exec python server.py",
}
SERVER = {"server.py", "words.py", "policy.txt"}


@pytest.mark.parametrize(
    ("command", "files"),
    [
        ("python server.py", SERVER),
        ("python -m server", SERVER),
        ("sh start.sh", {"start.sh", *SERVER}),
        ("uv --directory tools run main.py", {"tools/main.py", "tools/helper.py"}),
        ("uv run ageval", {"src/ageval/cli.py", "words.py"}),
        ("node server.mjs", {"server.mjs", "lib/a.ts", "lib/index.js"}),
    ],
)
def test_they_are_those_that_it_names_or_imports(tmp_path, command, files):
    for name, text in FILES.items():
        write(tmp_path / name, text)
    found = StartedCommand(tuple(command.split()), tmp_path).files()
    assert {file.relative_to(tmp_path).as_posix() for file in found} == files


def test_a_patched_call_is_not_taken_for_the_start_of_a_process():
    with patches.installed():
        imported_in_a_run = runpy.run_path(observer.__file__)
    assert imported_in_a_run["_MULTIPROCESSING_START"].co_name == "start"
