"""The graphs that are measured. They are kept apart so that none imports more than it needs."""
