"""Effects: what an agent did to the world, as opposed to what it looked up on the way.

`calls.py` reads an attempt's effects, `differences.py` compares those of one case, and
`verdicts.py` explains the method, and tells a changed effect from chance.
"""
