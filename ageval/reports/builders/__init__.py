"""A builder for each command, which turns its result into a `Document`."""
