"""The command line: parse, call, print."""

import sys
from os.path import isfile
from typing import NoReturn

_RUN_TARGETS = ("diff", "blame", "run", "accept", "probe", "compare", "mutate")


def main() -> NoReturn:
    if _may_run_a_target(sys.argv[1:]):
        from ageval.cli.supervisor import supervise

        sys.exit(supervise(sys.argv[1:]))
    from ageval.cli.group import finish

    finish()


def _may_run_a_target(words: list[str]) -> bool:
    """Supervising takes a second process, which is a good part of a quick command's time."""
    if not words or words[0] not in _RUN_TARGETS or words[-1] in ("-h", "--help"):
        return False
    stored = [each for each in words[1:3] if isfile(f"{each}/run.json")]  # noqa: PTH113
    return words[0] != "diff" or len(stored) < 2
