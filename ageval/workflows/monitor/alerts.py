"""Sending an alert through Apprise. Its URLs hold secrets, so nothing here ever shows one."""

import logging
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from ageval.core.errors import AgevalError, import_extra

VARIABLE = "AGEVAL_NOTIFY"


class Notifier:
    """Sends alerts. Made before anything runs, so a missing extra or a bad URL costs nothing."""

    def __init__(self, urls: Sequence[str]) -> None:
        apprise = import_extra("apprise", "notify", f"--notify or {VARIABLE}")
        self._receivers: list[Any] = []
        for number, url in enumerate(urls, 1):
            receiver = apprise.Apprise()
            if not _succeeds(receiver.add, url):
                raise AgevalError(
                    f"URL {number} of --notify or {VARIABLE} is none that Apprise knows. It is not "
                    "shown, since it may hold a secret. Write it as Apprise does, such as "
                    "slack://TOKENS or, for a webhook, jsons://HOST/PATH."
                )
            self._receivers.append(receiver)

    def send(self, title: str, body: str) -> list[str]:
        """A warning for each receiver that was not reached."""
        message = {"title": title, "body": body, "notify_type": "failure", "body_format": "text"}
        return [
            f"The notification to URL {number} ({receiver[0].service_name}) was not delivered. "
            "Check the URL and the service; `apprise -v -b test URL` gives the cause."
            for number, receiver in enumerate(self._receivers, 1)
            if not _succeeds(receiver.notify, **message)
        ]


def _succeeds(call: Any, *arguments: Any, **keywords: Any) -> bool:
    with _silence():
        try:
            return bool(call(*arguments, **keywords))
        except Exception:  # its message may quote the URL
            return False


@contextmanager
def _silence() -> Iterator[None]:
    """Apprise and urllib3 log URLs, and a target may have turned logging on."""
    before = logging.root.manager.disable
    logging.disable()
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            yield
    finally:
        logging.disable(before)
