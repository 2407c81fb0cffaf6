"""A scripted model behind OpenAI's HTTP API on loopback, with the noise of a real one.

It words each reply anew, makes a needless look-up in three turns of ten, and gets one answer in
thirty wrong. It counts the requests, so what a command paid is known without trusting the command.
"""

import json
import random
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any

_OPENINGS = ("Sure.", "Thanks for asking.", "Of course.", "Right.", "I see.", "Happy to help.")
_NEEDLESS_LOOK_UP = 0.3
_WRONG_ANSWER = 1 / 30
_TOOL_FOR_TOPIC = {"order": "find_order", "policy": "ask_policy_desk"}


class NoisyServer(ThreadingHTTPServer):
    """Serves from a thread until it is shut down."""

    def __init__(self, seed: int) -> None:
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}/v1"
        self.requests = 0
        self._rng = random.Random(seed)
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()

    def reply(self, asked: dict[str, Any]) -> dict[str, Any]:
        """Return the completion for a request."""
        self.requests += 1
        message = {"role": "assistant", **self._message(asked)}
        tokens = {
            "prompt_tokens": len(str(asked)) // 4,
            "completion_tokens": len(str(message)) // 4,
        }
        return {
            "id": f"chatcmpl-{self._rng.getrandbits(64):x}",
            "model": asked["model"],
            "choices": [{"index": 0, "message": message, "finish_reason": "stop"}],
            "usage": tokens | {"total_tokens": sum(tokens.values())},
        }

    def _message(self, asked: dict[str, Any]) -> dict[str, Any]:
        rng, messages = self._rng, asked["messages"]
        question = messages[1]["content"]
        opening = " ".join(rng.sample(_OPENINGS, 3))
        if "tools" not in asked:
            return {"content": f"{opening} {question}"}
        called = []
        for message in messages:
            called += [call["function"]["name"] for call in message.get("tool_calls", ())]
        needed = [tool for topic, tool in _TOOL_FOR_TOPIC.items() if topic in question]
        if needed and needed[0] not in called:
            return self._call(needed[0], question)
        if "search_help" not in called and rng.random() < _NEEDLESS_LOOK_UP:
            return self._call("search_help", question)
        outcome = "I cannot say." if rng.random() < _WRONG_ANSWER else "That is settled."
        return {"content": f"{opening} {outcome}"}

    def _call(self, tool: str, question: str) -> dict[str, Any]:
        function = {"name": tool, "arguments": json.dumps({"question": question})}
        call = {"id": f"call_{self._rng.getrandbits(64):x}", "type": "function"}
        return {"content": None, "tool_calls": [call | {"function": function}]}


class _Handler(BaseHTTPRequestHandler):
    server: NoisyServer

    def log_message(self, *_: Any) -> None:
        pass

    def do_POST(self) -> None:
        asked = json.loads(self.rfile.read(int(self.headers["content-length"])))
        body = json.dumps(self.server.reply(asked)).encode()
        self.send_response(200)
        self.send_header("content-type", "application/json")
        self.send_header("content-length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)
