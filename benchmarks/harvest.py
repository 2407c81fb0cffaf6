"""Whether `ageval harvest` streams: its time and memory for 10,000 threads, and ten times as many.

Usage: python -m benchmarks.harvest [THREADS]    # it needs the dev extra, and 6 GB in TMPDIR
"""

import json
import re
import sqlite3
import subprocess
import sys
from collections.abc import Callable
from contextlib import closing
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks import planted
from benchmarks.measuring import AGEVAL, Command, Cost, alone

ORIGINALS = 100  # threads that the example's traffic.py really plays
_SERVE = """
from openinference.instrumentation.langchain import LangChainInstrumentor
from opentelemetry.exporter.otlp.json.file.trace_exporter import FileSpanExporter
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor
from traffic import serve

provider = TracerProvider()
provider.add_span_processor(BatchSpanProcessor(FileSpanExporter("OTLP")))
LangChainInstrumentor().instrument(tracer_provider=provider)
serve("SQLite")
"""


def copy_rows(original: Path, file: Path, copies: int) -> None:
    with closing(sqlite3.connect(original)) as small, closing(sqlite3.connect(file)) as large:
        small.backup(large)
        large.execute("PRAGMA journal_mode = OFF")
        for table in ("checkpoints", "writes"):
            rows = small.execute(f"SELECT * FROM {table}").fetchall()
            insert = f"INSERT INTO {table} VALUES ({', '.join('?' * len(rows[0]))})"
            more = ((f"{n}-{name}", *rest) for n in range(1, copies) for name, *rest in rows)
            large.executemany(insert, more)
        large.commit()


def copy_spans(original: Path, file: Path, copies: int) -> None:
    text = original.read_text(encoding="utf-8")
    with file.open("w", encoding="utf-8") as out:
        for n in range(copies):
            renamed = text.replace('"thread-', f'"{n}-thread-')
            out.write(re.sub(r'"traceId":"\w{8}', f'"traceId":"{n:08x}', renamed))


COPIERS: dict[str, Callable[[Path, Path, int], None]] = {"SQLite": copy_rows, "OTLP": copy_spans}


def cost_of(original: Path, threads: int) -> tuple[Cost, float]:
    """With the size of the file, in megabytes."""

    def has_read_all(printed: str) -> bool:
        found, _ = json.JSONDecoder().raw_decode(printed, printed.index("{"))
        return (found["threads"], found["skipped"], found["share"]) == (threads, 0, 1)

    with TemporaryDirectory() as folder:
        file, golden = Path(folder, "traffic"), Path(folder, "golden.yaml")
        COPIERS[original.name](original, file, threads // ORIGINALS)
        words = [AGEVAL, "harvest", str(file), "--cases", str(golden), "--format", "json"]
        return alone(Command(words, has_read_all)), file.stat().st_size / 1e6


def main(threads: int = 10_000) -> None:
    print("| Source | Threads | File | CPU | Ratio | Peak memory |\n" + "|---" * 6 + "|")
    with TemporaryDirectory() as folder:
        subprocess.run([sys.executable, "-c", _SERVE], cwd=planted.copy(Path(folder)), check=True)
        for source in COPIERS:
            costs = {n: cost_of(Path(folder, source), n) for n in (threads, 10 * threads)}
            for count, (cost, size) in costs.items():
                print(
                    f"| {source} | {count:,} | {size:,.0f} MB | {cost.cpu:.0f} s "
                    f"| {cost.cpu / costs[threads][0].cpu:.1f} | {cost.megabytes:.0f} MB |",
                    flush=True,
                )


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
