"""Judging an answer with a model: the rubric, the call, and reading its reply."""
