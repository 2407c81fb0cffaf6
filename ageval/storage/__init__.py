"""Runs and baselines on disk, and their format versions."""
