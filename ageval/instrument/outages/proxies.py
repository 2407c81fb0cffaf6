"""A proxy variable that httpx rejects, which is bad set-up and no fault of the target."""

import os
import sys
from typing import Any

from ageval.core.errors import AgevalError, describe_error
from ageval.instrument.outages.errors import passed_through, related

_CLIENTS = ("httpx._client", "httpx2._client")


def check_proxies(httpx: Any) -> None:
    """Raise if no client of `httpx`, or of a fork of it, can be made with today's variables."""
    try:
        httpx.Client(verify=False).close()  # it sends nothing, so it needs no certificates
    except (ImportError, ValueError, httpx.InvalidURL) as error:
        raise AgevalError(_complaint(httpx, error)) from None


def blame_proxies(error: BaseException) -> None:
    """Raise if the target failed in making a client, and a proxy variable is why."""
    for each in related(error):
        for module, function in passed_through(each):
            if module in _CLIENTS and function == "__init__":
                check_proxies(sys.modules[module.partition(".")[0]])


def _complaint(httpx: Any, error: Exception) -> str:
    """It never quotes a proxy's address, which may hold a password."""
    for name in _variables("http_proxy", "https_proxy", "all_proxy"):
        address = os.environ[name]
        try:
            httpx.HTTPTransport(
                verify=False, proxy=address if "://" in address else f"http://{address}"
            )
        except ImportError:
            return (
                f"{name} names a SOCKS proxy, which httpx cannot use as it is installed. "
                "Unset it, or run: pip install 'httpx[socks]'"
            )
        except (ValueError, httpx.InvalidURL):
            return f"httpx rejects {name}. Write it like http://host:port, or unset it."
    names = " or ".join(_variables("no_proxy")) or "the system's proxy settings"
    return (
        f"httpx rejects {names} ({describe_error(error)}). List only names and addresses there, "
        "and write an IPv6 address with no brackets and no range, as ::1."
    )


def _variables(*names: str) -> list[str]:
    return sorted(name for name, value in os.environ.items() if value and name.lower() in names)
