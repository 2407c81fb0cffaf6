"""A temporary folder that does not outlive this process, even after `kill -9`."""

import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

# Its input ends when we do. The pause lets our workers, which learn it the same way, end first.
_JANITOR = (
    "import sys; sys.stdin.read(); import shutil, time; time.sleep(2); "
    "shutil.rmtree(sys.argv[1], ignore_errors=True)"
)


@contextmanager
def scratch_folder() -> Iterator[Path]:
    with tempfile.TemporaryDirectory(prefix="ageval-") as name:
        command = [sys.executable, "-I", "-S", "-c", _JANITOR, name]
        quiet = subprocess.DEVNULL
        with subprocess.Popen(
            command, stdin=subprocess.PIPE, stdout=quiet, stderr=quiet, start_new_session=True
        ) as janitor:
            try:
                yield Path(name).resolve()
            finally:
                janitor.kill()
