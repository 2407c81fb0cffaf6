"""A script that runs an agent on its cases without ageval, and logs each answer after its calls."""

import asyncio
import sys
import threading
from importlib import import_module
from pathlib import Path

from langgraph.types import Command


def answer_of(target, request, is_async):
    if is_async:
        output = asyncio.run(getattr(target, "ainvoke", target)(request))
    elif getattr(target, "checkpointer", None):
        config = {"configurable": {"thread_id": request["messages"]}}
        target.invoke(request, config)
        output = target.invoke(Command(resume="yes"), config)
    else:
        output = getattr(target, "invoke", target)(request)
    if isinstance(output, str):
        return output
    return output["answer"] if "answer" in output else output["messages"][-1].content


def main(prefix, *requests):
    sys.path[0] = str(Path.cwd())
    agent, ledger, options = (import_module(prefix + m) for m in ("agent", "ledger", "options"))
    for request in requests:
        try:
            answer = answer_of(agent.target, {"messages": request}, options.IS_ASYNC)
        except (ValueError, TypeError):  # what the edits can cause
            answer = None
        for thread in threading.enumerate():
            if thread.name.endswith("(later)"):
                thread.join()
        ledger.log("answer", request, text=answer)
    assert "ageval" not in sys.modules


if __name__ == "__main__":
    main(*sys.argv[1:])
