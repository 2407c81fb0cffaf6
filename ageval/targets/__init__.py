"""A target is what is under test: a graph, a function, a prompt, a service or a deployed graph.

`spec.py` looks up what the user typed, and `loading.py` turns that into a `Target` (`base.py`).
`checkout/` supplies the files of a target at an earlier commit.
"""
