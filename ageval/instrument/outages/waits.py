"""How long a failing service asks to be left alone."""

import re
import time
from collections.abc import Iterator
from contextlib import suppress
from email.utils import parsedate_to_datetime

from ageval.instrument.outages.errors import field, related, text_of

_HEADER_PLACES = (
    ("response", "headers"),
    ("response", "ResponseMetadata", "HTTPHeaders"),
    ("headers",),
)
# Each with its unit in seconds, the most exact first.
_HEADERS = {"retry-after-ms": 0.001, "x-amz-retry-after": 0.001, "retry-after": 1}
_UNITS = {"ms": 0.001, "s": 1, "m": 60, "h": 3600}
_AMOUNT = r"(\d+(?:\.\d+)?) ?(ms|s|m|h)"
# Gemini's wait is in the body. So is OpenAI's, once a stream has begun.
_IN_TEXT = re.compile(rf"(?:retryDelay\W+|(?:try again|retry) in )((?:{_AMOUNT})+)", re.I)


def retry_after(error: BaseException) -> float | None:
    """The seconds that the service asks for, in a header or else in its message."""
    errors = related(error)
    asked = (wait for read in (_in_headers, _in_text) for each in errors for wait in read(each))
    return next(asked, None)


def _in_headers(error: BaseException) -> Iterator[float]:
    for path in _HEADER_PLACES:
        with suppress(AttributeError, TypeError):  # there are none there
            headers = {name.lower(): str(value) for name, value in field(error, *path).items()}
            for name, unit in _HEADERS.items():
                with suppress(KeyError, ValueError):
                    yield _seconds(headers[name], unit)


def _seconds(value: str, unit: float) -> float:
    if value.replace(".", "", 1).isdigit():
        return float(value) * unit
    return max(0.0, parsedate_to_datetime(value).timestamp() - time.time())


def _in_text(error: BaseException) -> Iterator[float]:
    if durations := [match[1].lower() for match in _IN_TEXT.finditer(text_of(error))]:
        parts = (re.findall(_AMOUNT, duration) for duration in durations)
        yield max(sum(float(amount) * _UNITS[unit] for amount, unit in each) for each in parts)
