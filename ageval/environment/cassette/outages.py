"""An outage as JSON and back, so that a replay makes the target recover as it did."""

from typing import Any

import httpx

from ageval.core.values import to_plain
from ageval.environment.cassette.encoding import decode_error, encode_error
from ageval.instrument.outages import KNOWN_KIND, outage_kind, read_field
from ageval.instrument.provider_http import HttpReply, ServiceError


def encode_outage(error: Exception) -> dict[str, Any]:
    kind = outage_kind(error)
    if isinstance(error, ServiceError):
        return {"kind": kind, "reply": to_plain(error.reply)}
    data, status = encode_error(error), read_field(error, "response", "status_code")
    live_parts = ("request", "response") if isinstance(status, int) else ("request",)
    # They hold keys and cookies.
    data["attributes"] |= {name: None for name in live_parts if name in data["attributes"]}
    return {"kind": kind, "error": data, "status": status if isinstance(status, int) else None}


def decode_outage(data: dict[str, Any]) -> Exception:
    if "reply" in data:
        return ServiceError(HttpReply(**data["reply"]), data["kind"])
    error = decode_error(data["error"])
    vars(error)[KNOWN_KIND] = data["kind"]  # its causes, which may have told, are not kept
    if data["status"]:  # a retry policy reads it
        vars(error)["response"] = httpx.Response(data["status"])
    return error
