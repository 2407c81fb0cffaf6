"""Watching a live target: history, alerts, probes, and promoting them to cases."""
