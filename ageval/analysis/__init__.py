"""Pure functions of records: summaries, causes, statistics and the gate."""
