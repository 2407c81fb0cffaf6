"""Start a real LangGraph server on loopback, with the graphs of one of the folders beside this.

    python serve.py python|javascript INSTALLED PORT

INSTALLED is a folder with that language's packages: a virtual environment, or npm's prefix. The
server runs from a copy in it. The tests take its address from AGEVAL_TEST_SERVER_PYTHON or
AGEVAL_TEST_SERVER_JAVASCRIPT.
"""

import json
import os
import shutil
import sys
from pathlib import Path

HERE = Path(__file__).resolve().parent
ZOO = HERE.parents[3] / "shared" / "zoo"
# It gets no other variable but PATH, so no key switches its metrics or its licence check on.
OFFLINE = {
    "LANGGRAPH_CLI_NO_ANALYTICS": "1",
    "LANGGRAPH_NO_VERSION_CHECK": "true",
    "LANGSMITH_TRACING": "false",
    "OTEL_ENABLED": "false",
}


def add_zoo(project):
    declared = json.loads((project / "langgraph.json").read_text())
    shutil.copytree(ZOO, project / "zoo")
    for line in map(json.loads, (ZOO / "expected.jsonl").read_text().splitlines()):
        declared["graphs"][f"zoo_{line['target'].partition(':')[2]}"] = f"./zoo/{line['target']}"
    (project / "langgraph.json").write_text(json.dumps(declared))


def serve(language, installed, port):
    project = installed / "project"
    shutil.rmtree(project, ignore_errors=True)
    shutil.copytree(HERE / language, project)
    options = ["--host", "127.0.0.1", "--port", port, "--no-browser", "--no-reload"]
    if language == "python":
        add_zoo(project)
        command = [installed / "bin/langgraph", "dev", "--allow-blocking"]
    else:
        command = [installed / "node_modules/.bin/langgraphjs", "dev"]
    os.chdir(project)
    variables = OFFLINE | {"PATH": os.environ["PATH"], "HOME": str(project)}
    os.execve(command[0], [*command, *options, "--n-jobs-per-worker", "10"], variables)


if __name__ == "__main__":
    serve(sys.argv[1], Path(sys.argv[2]).resolve(), sys.argv[3])
