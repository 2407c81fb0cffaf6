"""Runs made from what other tools wrote."""
