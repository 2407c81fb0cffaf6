"""The source of the generated agents. It is copied into each project, and never imported here.

A project also gets `options.py`, `pricing.py` and a playbook, and one of `shapes/` as `agent.py`.
"""
