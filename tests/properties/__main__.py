"""Check any range of seeds: `python -m tests.properties 0 2000`."""

import argparse
import sys
import tempfile
from collections import Counter
from contextlib import nullcontext
from pathlib import Path

from tests.properties.checking import Pythons, check, warm_pythons, way_for
from tests.properties.ways import WAYS


def parse_arguments():
    parser = argparse.ArgumentParser("python -m tests.properties", description=__doc__)
    parser.add_argument("first", type=int, help="the first seed")
    parser.add_argument("count", type=int, nargs="?", default=1, help="how many seeds")
    parser.add_argument("--way", choices=WAYS, action="append", help="default: one for each seed")
    parser.add_argument("--keep", type=Path, metavar="DIR", help="leave the projects there")
    parser.add_argument("--cold", action="store_true", help="start every process afresh")
    return parser.parse_args()


def results(options, pythons):
    for seed in range(options.first, options.first + options.count):
        for way in options.way or [way_for(seed)]:
            with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch:
                folder = (options.keep or Path(scratch)).resolve() / f"{seed}-{way}"
                folder.mkdir(parents=True)
                yield check(seed, way, folder, pythons)


def main():
    options = parse_arguments()
    tally, failures = Counter(), 0
    with nullcontext(Pythons()) if options.cold else warm_pythons() as pythons:
        for result in results(options, pythons):
            kind = "harmful" if result.harms else "harmless"
            tally[result.way, kind, result.verdict] += 1
            print(result.example.seed, result.way, kind, result.verdict, flush=True)
            if result.violations:
                failures += 1
                print(result.describe(), end="\n\n", flush=True)
    print()
    for (way, kind, verdict), count in sorted(tally.items()):
        print(f"{way:10}{kind:10}{verdict:14}{count:5}")
    print(f"{failures} of {tally.total()} examples violate a property.")
    return 1 if failures else 0


sys.exit(main())
