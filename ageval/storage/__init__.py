"""Runs and baselines on disk.

`runs` reads and writes a run's folder. `baseline` decides what a baseline keeps of a run, `accept`
decides which of its cases to replace, and `baseline_file` lays it out as a file. `find` turns a
name that the user typed into a stored run. Only `earlier_formats` knows how earlier versions of
ageval wrote their files.
"""
