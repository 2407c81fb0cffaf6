"""The ways in which an agent's own code runs a list of tool calls."""

import asyncio
import threading
import time
from concurrent.futures import Future, ThreadPoolExecutor
from queue import SimpleQueue

from langchain_core.messages import ToolMessage
from langchain_core.runnables import RunnableLambda

from .options import CALLING
from .tools import TOOLS

SHARED_POOL = ThreadPoolExecutor(2)
JOBS = SimpleQueue()


def invoke(call):
    return TOOLS[call["name"]].invoke(call)


def call_tools(calls):
    match CALLING:
        case "pool":
            with ThreadPoolExecutor(3) as pool:
                return list(pool.map(invoke, calls))
        case "shared pool":
            return list(SHARED_POOL.map(invoke, calls))
        case "batch":
            return RunnableLambda(invoke).batch(calls)
        case "thread":
            return [in_thread(call).result() for call in calls]
        case "queue":
            return [by_queue(call).result() for call in calls]
        case "detached":
            return [detached(call) for call in calls]
    return [invoke(call) for call in calls]


async def acall_tools(calls):
    match CALLING:
        case "gather":
            return list(await asyncio.gather(*(TOOLS[c["name"]].ainvoke(c) for c in calls)))
        case "to_thread":
            return [await asyncio.to_thread(invoke, call) for call in calls]
        case "executor":
            loop = asyncio.get_running_loop()
            return [await loop.run_in_executor(SHARED_POOL, invoke, call) for call in calls]
    return [await TOOLS[call["name"]].ainvoke(call) for call in calls]


def answer(call, future):
    try:
        future.set_result(invoke(call))
    except BaseException as error:
        future.set_exception(error)


def in_thread(call):
    future = Future()
    thread = threading.Thread(target=answer, args=(call, future))
    thread.start()
    thread.join()
    return future


def by_queue(call):
    future = Future()
    JOBS.put((call, future))
    return future


def serve_queue():
    while True:
        answer(*JOBS.get())


def detached(call):
    """Start the call in a thread, and wait for it only if its result is needed."""
    if call["name"] == "find_order":
        return invoke(call)

    def later():
        time.sleep(0.02)
        answer(call, Future())

    threading.Thread(target=later).start()
    return ToolMessage("done", name=call["name"], tool_call_id=call["id"])


if CALLING == "queue":
    threading.Thread(target=serve_queue, daemon=True).start()
