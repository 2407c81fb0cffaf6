"""A value that is set for one call is seen inside that call, and nowhere beside it."""

import asyncio
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from ageval.instrument import patches
from ageval.instrument.context import AttemptLifetime, current_context, scoped, update_context


def marks():
    return current_context().excerpt_marks


def test_tasks_side_by_side_each_see_their_own_value():
    async def call(mark):
        with scoped(excerpt_marks=(*marks(), mark)):
            await asyncio.sleep(0)
            return marks()

    async def both():
        return await asyncio.gather(call("a"), call("b"))

    with scoped(excerpt_marks=("outer",)):
        assert asyncio.run(both()) == [("outer", "a"), ("outer", "b")]
    assert marks() == ()


def test_a_job_sees_the_values_of_the_call_that_submitted_it():
    with ThreadPoolExecutor(1) as pool, patches.installed(), AttemptLifetime():
        with scoped(excerpt_marks=("first",)):
            pool.submit(update_context, excerpt_marks=("left behind",))
            first = pool.submit(marks)
        assert (first.result(), pool.submit(marks).result()) == (("first",), ())


def test_a_borrowed_context_expires_with_its_attempt_even_if_the_thread_changed_it():
    seen, has_changed, has_ended = [], threading.Event(), threading.Event()

    def work():
        update_context(in_model=True)
        seen.append(marks())
        has_changed.set()
        has_ended.wait()
        seen.append(marks())

    thread = threading.Thread(target=work)
    with patches.installed(), scoped(excerpt_marks=("attempt",)), AttemptLifetime():
        thread.start()
        has_changed.wait()
    has_ended.set()
    thread.join()
    assert seen == [("attempt",), ()]


def test_a_misspelled_field_is_refused():
    with pytest.raises(TypeError, match="no field recoder"), scoped(recoder=None):
        pass
