import os
import shutil
import subprocess
import sys
import tempfile
import uuid
from functools import cache
from pathlib import Path

import pytest

from tests.datasets.harvest.scenes import needs
from tests.datasets.harvest.tracers import TRACERS
from tests.support import environment, require


@pytest.fixture(scope="session")
def postgres():
    """The address of a real server of the tests' own, which listens on a socket in its folder."""
    needs("psycopg", "langgraph.checkpoint.postgres")
    initdb = shutil.which("initdb")
    require(initdb, "Postgres is not installed: initdb is not on the PATH")
    user = "nobody" if os.geteuid() == 0 else None  # it refuses to run as root
    with tempfile.TemporaryDirectory() as folder:
        if user:
            shutil.chown(folder, user)

        def call(program, *arguments):
            command = [Path(initdb).with_name(program), "-D", "data", *arguments]
            subprocess.run(command, cwd=folder, user=user, check=True, stdout=subprocess.DEVNULL)

        call("initdb", "--username=owner", "--auth=trust", "--encoding=UTF8", "--no-sync")
        call("pg_ctl", "start", "-l", "log", "-o", f"-k {folder} -h '' -F")
        yield f"postgresql://owner@/postgres?host={folder}"
        call("pg_ctl", "stop", "-m", "immediate")


@pytest.fixture
def in_postgres(postgres):
    """A saver, and the address of its schema."""
    import psycopg
    from langgraph.checkpoint.postgres import PostgresSaver

    schema = f"s{uuid.uuid4().hex}"
    with psycopg.connect(postgres) as database:
        database.execute(f"CREATE SCHEMA {schema}")
    address = f"{postgres}&options=-csearch_path%3D{schema}"
    with PostgresSaver.from_conn_string(address) as saver:
        saver.setup()
        yield saver, address


@pytest.fixture
def in_sqlite(tmp_path):
    """A saver, and its file."""
    needs("langgraph.checkpoint.sqlite")
    from langgraph.checkpoint.sqlite import SqliteSaver

    with SqliteSaver.from_conn_string(str(tmp_path / "traffic.db")) as saver:
        yield saver, tmp_path / "traffic.db"


@pytest.fixture(params=["in_sqlite", "in_postgres"])
def database(request):
    return request.getfixturevalue(request.param)


@pytest.fixture(scope="session")
def traced(tmp_path_factory):
    """Gives a tracer's file of all the scenes. Their checkpoints are beside it, in traffic.db."""

    @cache
    def file_of(tracer, play="play"):
        if tracer == "openinference" and sys.version_info >= (3, 15):
            pytest.skip(
                "OpenInference does not install on this Python; CI tests it on an older one"
            )
        needs(TRACERS[tracer], "langgraph_swarm", "opentelemetry.exporter.otlp.json.file")
        folder = tmp_path_factory.mktemp(tracer)
        program = [sys.executable, "-m", "tests.datasets.harvest.tracers", tracer, folder, play]
        subprocess.run(program, env=environment(), check=True)
        return folder / "traces.json"

    return file_of
