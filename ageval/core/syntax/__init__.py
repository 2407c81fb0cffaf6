"""Users' code, read without running it."""
