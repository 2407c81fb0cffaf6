"""The JSON of a run and of a diff, with the long part of each lazy."""

from ageval.analysis.diff import Diff
from ageval.analysis.run import Run

run_document, diff_document = Run.document, Diff.document
