"""The chat service: projects of documents behind a token. It knows nothing of ageval."""

import json
import secrets
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any

import httpx
from assistant import Assistant


class Service(ThreadingHTTPServer):
    def __init__(self) -> None:
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.token = secrets.token_hex()
        self.projects: dict[str, Assistant] = {}
        self.conversations: dict[str, list[str]] = {}

    def respond(self, method: str, path: list[str], body: dict[str, Any]) -> tuple[int, Any]:
        match method, path:
            case "POST", ["projects"]:
                project = secrets.token_hex(8)
                self.projects[project] = Assistant(body["search_withdrawn"])
                return 201, {"id": project}
            case "POST", ["projects", project, "documents"] if project in self.projects:
                self.projects[project].add(body["name"], body["text"])
                return 201, {}
            case "POST", ["projects", project, "chat"] if project in self.projects:
                conversation = body.get("conversation") or secrets.token_hex(8)
                questions = self.conversations.setdefault(conversation, [])
                questions.append(body["message"])
                reply = self.projects[project].reply(questions)
                return 200, {"conversation": conversation, "reply": reply}
            case "DELETE", ["projects", project] if project in self.projects:
                del self.projects[project]
                return 200, {}
        return 404, {"error": "no such project or address"}


class Handler(BaseHTTPRequestHandler):
    server: Service

    def do_POST(self) -> None:
        body = json.loads(self.rfile.read(int(self.headers.get("Content-Length", 0))) or "{}")
        if self.headers.get("Authorization") != f"Bearer {self.server.token}":
            return self.send(401, {"error": "wrong token"})
        try:
            return self.send(*self.server.respond(self.command, self.path.split("/")[1:], body))
        except httpx.HTTPError:
            return self.send(502, {"error": "the model did not answer"})

    do_DELETE = do_POST

    def send(self, status: int, data: Any) -> None:
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.end_headers()
        self.wfile.write(json.dumps(data).encode())

    def log_message(self, format: str, *args: Any) -> None:
        """Stay quiet."""
