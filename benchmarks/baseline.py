"""How many lines of the baseline an accepted edit changes, for an agent with a real model's noise.

Usage: python -m benchmarks.baseline DATA [CASES] [ACCEPTS OF EACH KIND]

DATA is a folder with `tau-bench/gpt-4o-airline.json` and `tau2-bench/grok-airline.jsonl.gz`. A case
is a task that one model passed at least twice. In each attempt, a scripted agent plays one of
those conversations, drawn at random, under the airline's real policy as its system prompt. It plays
the model's replies and the tools' results, and leaves out the customer's words. Its tokens are the
words that it is given and writes. Every step is the real command, in a real repository.
"""

import gzip
import json
import os
import random
import subprocess
import sys
import tempfile
from collections import defaultdict
from collections.abc import Callable
from pathlib import Path
from typing import Any

from langchain_core.language_models import GenericFakeChatModel
from langchain_core.messages import (
    AIMessage,
    BaseMessage,
    HumanMessage,
    SystemMessage,
    convert_to_messages,
)
from langchain_core.tools import BaseTool

BASELINE = "ageval.baseline.jsonl"
SETTINGS = """
cases = "golden.jsonl"
target = "agent.py:answer"
read_only_tools = ["get_*", "search_*", "list_*", "calculate", "think"]
"""
AGENT = "from benchmarks.baseline import playing_agent\n\nanswer = playing_agent()\n"
_LONGEST_RESULT = 300  # characters

Messages = list[dict[str, Any]]


def read_conversations(data: Path, count: int) -> tuple[str, dict[str, list[Messages]]]:
    """Return the airline's policy, and the passing conversations of some tasks."""
    tasks = defaultdict(list)
    records = json.loads((data / "tau-bench/gpt-4o-airline.json").read_bytes())
    for record in records:
        if record["reward"] == 1:
            tasks[f"gpt-4o-{record['task_id']}"].append(record["traj"][1:])
    with gzip.open(data / "tau2-bench/grok-airline.jsonl.gz") as lines:
        for record in map(json.loads, lines):
            if record["passed"]:
                name = f"{record['model']}-{record['policy']}-{record['id']}"
                tasks[name].append(record["messages"])
    repeated = [(name, trials) for name, trials in tasks.items() if len(trials) > 1]
    return records[0]["traj"][0]["content"], dict(repeated[:count])


class LoggedTool(BaseTool):
    """A tool that gives the result which the log has for its call."""

    result: str

    def _run(self, **arguments: Any) -> str:
        return self.result


def playing_agent() -> Callable[[str], str]:
    """Return an agent that plays the conversations of the project in the working directory."""
    prompt = Path("prompt.txt").read_text("utf-8")
    tasks = json.loads(Path("conversations.json").read_bytes())
    # Each round of reruns has a new process, with its own hash seed, and must draw anew.
    dice = random.Random(f"{os.environ['SEED']} {os.environ.get('PYTHONHASHSEED')}")

    def answer(task: str) -> str:
        given: list[BaseMessage] = [SystemMessage(prompt), HumanMessage(task)]
        requests: list[Any] = []
        for logged in dice.choice(tasks[task]):
            if logged["role"] == "user":
                continue
            fields = {key: logged[key] for key in ("role", "tool_calls") if logged.get(key)}
            content = logged.get("content") or ""
            if logged["role"] == "tool":
                request = requests.pop(0)
                content = content[:_LONGEST_RESULT]
                LoggedTool(name=request["name"], description="", result=content).invoke(
                    request["args"]
                )
                fields["tool_call_id"] = request["id"]
            [message] = convert_to_messages([fields | {"content": content}])
            if isinstance(message, AIMessage):
                requests = list(message.tool_calls)
                _play_reply(message, given)
            given.append(message)
        return "done"

    return answer


def _play_reply(reply: AIMessage, given: list[BaseMessage]) -> None:
    tokens_in = sum(len(str(message.content).split()) for message in given)
    tokens_out = len(f"{reply.content} {reply.tool_calls}".split())
    reply.usage_metadata = {
        "input_tokens": tokens_in,
        "output_tokens": tokens_out,
        "total_tokens": tokens_in + tokens_out,
    }
    GenericFakeChatModel(messages=iter([reply])).invoke(given)


class Repository:
    """A project whose agent plays the conversations, and its git history."""

    def __init__(self, root: Path, policy: str, tasks: dict[str, list[Messages]]) -> None:
        self.root = root
        self._commands = 0
        cases = [{"id": name, "input": name, "checks": [{"equals": "done"}]} for name in tasks]
        files = {
            "ageval.toml": SETTINGS,
            "agent.py": AGENT,
            "prompt.txt": policy,
            "conversations.json": json.dumps(tasks),
            "golden.jsonl": "\n".join(map(json.dumps, cases)),
        }
        for name, text in files.items():
            (root / name).write_text(text, "utf-8")
        self.git("init", "-q", "-b", "main")

    def git(self, *arguments: str) -> subprocess.CompletedProcess[str]:
        identity = ["-c", "user.name=benchmark", "-c", "user.email=benchmark@example.com"]
        command = ["git", *identity, *arguments]
        return subprocess.run(command, cwd=self.root, capture_output=True, text=True, check=False)

    def ageval(self, *arguments: str) -> str:
        self._commands += 1
        folders = [os.environ.get("PYTHONPATH", ""), str(Path(__file__).parent.parent)]
        path = os.pathsep.join(filter(None, folders))
        variables = os.environ | {"SEED": str(self._commands), "PYTHONPATH": path}
        command = [sys.executable, "-m", "ageval", *arguments]
        done = subprocess.run(
            command, cwd=self.root, env=variables, capture_output=True, text=True, check=False
        )
        if not done.stdout:
            raise SystemExit(done.stderr)
        return done.stdout

    def accept_on(self, branch: str, prompt: str) -> str:
        """Accept a prompt on a new branch, and describe what that does to the baseline."""
        self.git("switch", "-qc", branch, "main")
        (self.root / "prompt.txt").write_text(prompt, "utf-8")
        self.ageval("accept")
        lines = self.git("diff", "-U0", "--", BASELINE).stdout.splitlines()
        changed = [line for line in lines if line[:2] in ("+{", "-{")]
        cases = {json.loads(line[1:]).get("of") for line in changed} - {None}
        self.git("commit", "-qam", branch)
        return f"{len(changed):,} | {len(cases)}"


def main(data: Path, count: int, accepts: int) -> None:
    policy, tasks = read_conversations(data, count)
    with tempfile.TemporaryDirectory() as folder:
        repository = Repository(Path(folder), policy, tasks)
        repository.ageval("accept")
        repository.git("add", "-A")
        repository.git("commit", "-qm", "Start")
        text = (repository.root / BASELINE).read_text("utf-8")
        print(f"{len(tasks)} cases: {len(text.splitlines()):,} lines, {len(text):,} characters\n")
        print("| Accepted | Changed lines | Cases with a changed line |\n|---|---|---|")
        sentences = [line for line in policy.splitlines() if line.endswith(".")]
        for number in range(accepts):
            print(f"| No edit | {repository.accept_on(f'same-{number}', policy)} |", flush=True)
            edited = policy.replace(sentences[number], f"{sentences[number]} Mind rule {number}.")
            print(f"| A sentence | {repository.accept_on(f'edit-{number}', edited)} |", flush=True)
        merge = repository.git("merge", "--no-edit", "edit-0")
        print(
            "\nMerging the first edit into the last:", "conflict" if merge.returncode else "clean"
        )
        if not merge.returncode:
            diff = json.loads(repository.ageval("diff", "--format", "json"))
            edits = sum(change["kind"] == "prompt" for change in diff["changes"])
            print(f"A diff against it: {diff['verdict']}, with {edits} changes of the prompt")


if __name__ == "__main__":
    sizes = [int(argument) for argument in sys.argv[2:]]
    main(Path(sys.argv[1]).resolve(), *sizes, *[40, 2][len(sizes) :])
