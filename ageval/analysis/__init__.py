"""Pure functions of records: a run's totals, the comparison of two runs, and the verdict.

Start at `diff.py`. A `Diff` makes a `Comparison`, which gathers evidence case by case: `flips.py`,
`metrics.py`, `causes.py`, `change_finder.py` and `effects/`. Then `gate.py` weighs it. Nothing here
runs a target or reads a file.
"""
