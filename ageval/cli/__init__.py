"""The command line: parse, call, print."""

import sys
from typing import NoReturn

_RUN_TARGETS = ("diff", "blame", "run", "accept", "probe", "compare", "mutate")


def main() -> NoReturn:
    if len(sys.argv) > 1 and sys.argv[1] in _RUN_TARGETS and sys.argv[-1] not in ("-h", "--help"):
        from ageval.cli.supervisor import supervise

        sys.exit(supervise(sys.argv[1:]))
    from ageval.cli.group import finish

    finish()
