"""Runs and baselines on disk.

`runs` reads and writes a run's folder, and `find` turns a name that the user typed into a stored
run. `baseline` decides what a baseline keeps of a run. `accept` decides which of its cases to
replace, with `edits` and `staleness`. `baseline_file` lays it out as a file, whose three sections
are those of `review`, `passages` and `evidence`. Only `earlier_formats` knows how earlier versions
of ageval wrote their files.
"""
