"""What `langgraph.json` asks of the server for a graph, and which of that is not done here."""

import asyncio
import inspect
from functools import cached_property
from pathlib import Path
from typing import Any

from langchain_core.embeddings import Embeddings

from ageval.core.errors import AgevalError, Unscored
from ageval.core.references import Reference, import_object, parse_reference
from ageval.targets.event_loop import wait_for
from ageval.targets.spec import Spec, declared_graphs, langgraph_json

# A key that can change what a graph does → what its attempts get in its place.
_NOT_HONOURED = {
    "auth": "no user is signed in, and no handler runs. Set langgraph_auth_user in the config",
    "http.app": "its lifespan, middleware and routes do not run",
    "http.configurable_headers": "no header reaches the config. Set their values in the config",
    "store.ttl": "no item expires",
    "store.path": "the store is one in memory",
    "checkpointer.path": "the checkpointer is one in memory",
    "checkpointer.serde": "the state is stored with LangGraph's default serializer",
}


def name_on_server(spec: Spec, reference: Reference, root: Path) -> str | None:
    """The name under which `langgraph.json` lists this very object, however it was typed."""
    graphs = declared_graphs(spec.root)
    if spec.declared and graphs.get(spec.text) == spec.settings.graph:
        return spec.text
    own = _identity(reference, root)
    places = ((name, place) for name, place in graphs.items() if ":" in place)
    for name, place in places:
        module, _, attribute = place.rpartition(":")
        if _identity(Reference(module, attribute), spec.root) == own:
            return name
    return None


def _identity(reference: Reference, root: Path) -> tuple[Path, str]:
    file = root / reference.module
    if not reference.is_file:
        relative = reference.module.replace(".", "/") + ".py"
        file = root / relative if (root / relative).is_file() else root / "src" / relative
    return file.resolve(), reference.name


def unhonoured_keys(root: Path) -> list[str]:
    declared = langgraph_json(root)
    return [
        f"langgraph.json sets {key}, which ageval does not honour: {instead}. To test that too, "
        "make a running server the target."
        for key, instead in _NOT_HONOURED.items()
        if _at(declared, key)
    ]


def _at(declared: Any, key: str) -> Any:
    for part in key.split("."):
        declared = declared.get(part) if isinstance(declared, dict) else None
    return declared


def store_index(root: Path) -> dict[str, Any] | None:
    """The `index` of the server's store, with its embeddings loaded."""
    if not (index := _at(langgraph_json(root), "store.index")):
        return None
    if not isinstance(embed := _at(index, "embed"), str):
        raise AgevalError(
            f'{root / "langgraph.json"} must hold "store.index" as {{"dims": 1536, "embed": '
            '"openai:text-embedding-3-small"}, or with "./file.py:function" for "embed".'
        )
    if ".py:" not in embed:
        return {**index, "embed": _Provider(embed)}
    found = import_object(parse_reference(embed), root)
    if not isinstance(found, Embeddings) and not callable(found):
        raise AgevalError(f"{embed}, in langgraph.json, must be a function or an Embeddings.")
    return {**index, "embed": _Coroutine(found) if inspect.iscoroutinefunction(found) else found}


class _Coroutine(Embeddings):
    """An async function of texts. As on the server, it also serves a node that is not async."""

    def __init__(self, function: Any) -> None:
        self._function = function

    async def aembed_documents(self, texts: list[str]) -> list[list[float]]:
        return list(await self._function(texts))

    async def aembed_query(self, text: str) -> list[float]:
        return (await self.aembed_documents([text]))[0]

    def embed_documents(self, texts: list[str]) -> list[list[float]]:
        if asyncio._get_running_loop():
            raise asyncio.InvalidStateError("In async code, await the store's aput and asearch")
        return wait_for(self.aembed_documents(texts))

    def embed_query(self, text: str) -> list[float]:
        return self.embed_documents([text])[0]


class _Provider(Embeddings):
    """A `provider:model`, made at its first use, so a graph that stores nothing needs no key."""

    def __init__(self, name: str) -> None:
        self._name = name

    @cached_property
    def _model(self) -> Any:
        try:
            from langchain.embeddings import init_embeddings

            return init_embeddings(self._name)
        except ImportError as error:
            raise Unscored(f"the store's index needs a package for {self._name}: {error}") from None

    def embed_documents(self, texts: list[str]) -> list[list[float]]:
        return list(self._model.embed_documents(texts))

    def embed_query(self, text: str) -> list[float]:
        return list(self._model.embed_query(text))
