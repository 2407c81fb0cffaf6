"""Golden sets: reading cases from a file. Start at `loading`.

A file is first read as records (`json_files`, `yaml_files`) or as a table (`tables`, `workbooks`).
`layouts` turns each record or row into the fields of a case, guided by the flags (`columns`) and
by what it knows of `other_tools`. `loading` builds the cases and selects among them.
`appending` adds cases to the end of a file.
"""
