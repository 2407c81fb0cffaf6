"""A target at a ref runs in a temporary copy of the repository as it was at that commit.

`checkout.py` makes the copy, `mirror.py` keeps a process and its children inside it, and
`fidelity.py` says where the side was nonetheless not that commit.
"""
