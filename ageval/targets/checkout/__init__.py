"""A project as it was at a commit: a copy of its files, and processes that keep to that copy."""
