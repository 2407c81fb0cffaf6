"""Setting a project up, for `ageval init`.

`scaffold` writes the files that a project lacks. It uses `discovery` to find graphs in the source,
and `samples` to make the first cases.
"""
