"""Judging an answer with a model.

`grading` is the check: it builds a prompt (`rubrics`), sends it (`model`) and reads the result
(`replies`).
"""
