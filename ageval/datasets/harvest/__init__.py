"""Harvesting: turning an agent's real traffic into the cases that its golden set lacks.

Start at `pipeline`. A source (`checkpoints`, or `trace_files` with `spans` and `traces`) gives
`threads`. `selection` chooses few of them that show every behaviour, and `cases` makes a case
of each, with stubs that answer as the tools did.
"""
