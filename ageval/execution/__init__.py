"""Making attempts: which of them, where they run, and what becomes of their results.

A `Session` opens a `Variant` as a `Side`, and `Side.run_jobs` has an executor run its `Job`s. Every
executor ends in a `Worker`, which holds the loaded target: in this process for an object, and in a
child process for a named target.
"""
