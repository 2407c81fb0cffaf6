"""The records, settings and plain helpers that every other package builds on."""
