"""Set-up and teardown: a temporary project that holds the three documents."""

from pathlib import Path
from threading import Thread
from typing import Any

import httpx
from service import Service

DOCUMENTS = Path(__file__).parent / "documents"


def create(made: dict[str, Any], search_withdrawn: bool) -> None:
    """Each thing goes into `made` at once, so that `remove` finds it even if this fails later."""
    service = Service()  # yours would be running already
    Thread(target=service.serve_forever, daemon=True).start()
    made.update(service=service, url=service.url, token=service.token)

    project = call(made, "POST", "/projects", {"search_withdrawn": search_withdrawn})
    made["project"] = project["id"]
    for file in sorted(DOCUMENTS.glob("*.md")):
        document = {"name": file.name, "text": file.read_text(encoding="utf-8")}
        call(made, "POST", f"/projects/{made['project']}/documents", document)


def remove(made: dict[str, Any]) -> None:
    if "project" in made:
        call(made, "DELETE", f"/projects/{made['project']}")
    if "service" in made:
        made["service"].shutdown()
        made["service"].server_close()


def call(made: dict[str, Any], method: str, path: str, body: Any = None) -> Any:
    headers = {"Authorization": f"Bearer {made['token']}"}
    response = httpx.request(method, made["url"] + path, headers=headers, json=body)
    return response.raise_for_status().json()
