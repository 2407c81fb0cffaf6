"""A real HTTP server on loopback, whose replies a test writes."""

import json
import threading
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace


@dataclass
class Raw:
    """A reply that is not simply JSON with status 200."""

    body: str | list[bytes] = ""
    status: int = 200
    headers: dict = field(default_factory=dict)


@contextmanager
def serving(respond):
    """`respond` gets each request, and returns JSON data or a `Raw`."""
    requests = []

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            sent = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            request = SimpleNamespace(
                method=self.command,
                path=self.path,
                headers=self.headers,
                body=json.loads(sent) if sent else None,
            )
            requests.append(request)
            reply = respond(request)
            if not isinstance(reply, Raw):
                reply = Raw(json.dumps(reply), headers={"Content-Type": "application/json"})
            with suppress(ConnectionError):  # the client may have been stopped
                self.send_response(reply.status)
                for name, value in reply.headers.items():
                    self.send_header(name, value)
                self.end_headers()
                for chunk in [reply.body.encode()] if isinstance(reply.body, str) else reply.body:
                    self.wfile.write(chunk)

        do_GET = do_DELETE = do_POST

        def log_message(self, *arguments):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield SimpleNamespace(url=f"http://127.0.0.1:{server.server_port}", requests=requests)
        finally:
            server.shutdown()
