"""Counting the model calls of the judge and of simulated users, which are not the target's."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

from ageval.core.records import Attempt, Call
from ageval.instrument import patches
from ageval.instrument.context import scoped
from ageval.instrument.recorder.handler import Recorder


@contextmanager
def counting_as_harness(attempt: Attempt) -> Iterator[None]:
    """Add the model calls that are made in this block to an attempt's `harness`."""
    recorder = Recorder()
    with patches.installed(), scoped(recorder=recorder):
        yield
    attempt.harness += take_model_calls(recorder)


def take_model_calls(recorder: Recorder) -> tuple[Call, ...]:
    """Return the model calls that a recorder has heard of, without what was said in them."""
    steps, _ = recorder.take()
    calls = list(recorder.root.take_calls())
    for step in steps:
        calls += step.calls
    model_calls = [call for call in calls if call.kind == "model"]
    return tuple([replace(call, given=None, reply=None, error=None) for call in model_calls])
