"""Opening a source of traffic by what it is."""

import re
from contextlib import AbstractContextManager
from pathlib import Path

from ageval.core.errors import AgevalError
from ageval.datasets.harvest.checkpoints.postgres import open_postgres
from ageval.datasets.harvest.checkpoints.sqlite import open_sqlite
from ageval.datasets.harvest.threads import Progress, Traffic
from ageval.datasets.harvest.traces.files import READERS, open_traces
from ageval.datasets.importers.kinds import Kind, kind_of

_ADDRESS = re.compile(r"([a-z]\w+)(?:\+\w+)?://(.*)", re.DOTALL)  # SQLAlchemy's name a driver
_FIX = (
    "Name a checkpoint database (a SQLite file or a postgresql:// address), a file of OTLP JSON, "
    "or a JSON export of LangSmith or Langfuse."
)


def open_traffic(source: str, progress: Progress | None = None) -> AbstractContextManager[Traffic]:
    if address := _ADDRESS.fullmatch(source):
        if address[1] not in ("postgres", "postgresql"):
            raise AgevalError(f"ageval does not read {address[1]}:// addresses. {_FIX}")
        return open_postgres(f"postgresql://{address[2]}")
    path = Path(source)
    if (kind := kind_of(path)) is Kind.SQLITE:
        return open_sqlite(path)
    if kind in READERS:
        return open_traces(path, kind, progress)
    raise AgevalError(f"{path} is {kind.value}. {kind.advice or _FIX}")
