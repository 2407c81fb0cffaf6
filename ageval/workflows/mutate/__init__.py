"""`ageval mutate`: how many planted faults a golden set catches, and how to catch the rest.

This is mutation testing for an agent. A *mutant* is the target with one fault injected while it
runs: a sentence left out of a prompt, a tool hidden or its result spoilt, a wrong route, or a
node's update dropped. No file is edited.

`mutate.py` first runs the unchanged target, and `faults.py` reads from those attempts which faults
can be planted. `tester.py` then decides for each whether a case catches it, on attempts that
`runner.py` makes. For a mutant that no case catches, `behaviour.py` says what it did differently,
and `suggestions.py` which checks might notice.
"""
