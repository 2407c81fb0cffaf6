"""The JSON Schema of a case: `python -m ageval.datasets.golden.schema > docs/case.schema.json`."""

import json
from typing import Any

from pydantic import TypeAdapter

from ageval import checks
from ageval.core.cases import CASE_FIELDS, Case
from ageval.core.settings import SettingsTable, StoreItem, StubRule, UserSettings

_MEANINGS = {
    "id": "The case's name. Without one, it is named after its input.",
    "input": "What the target is called with.",
    "expect": "A key of the output (dotted paths allowed), and the value that it must have.",
    "checks": "More checks, each a mapping with one key.",
    "turns": "In place of input: a conversation on one thread.",
    "resume": "Answers to the graph's interrupts, in order.",
    "config": "Merged into the run's config.",
    "context": "Merged into the run's runtime context.",
    "tags": "Groups for reports.",
    "ticket": "The bug that the case guards against.",
    "meta": "Any data of your own.",
    "critical": "If true, one failing attempt blocks.",
    "trials": "The attempts at this case, in place of --trials. A critical case of a noisy target "
    "gets five unless it sets its own.",
    "quarantine": "A reason why the case counts in no verdict.",
    "stubs": "A tool or retriever, and the rule or rules that answer it.",
    "unstubbed": "Whether a tool that no rule answers runs, or is refused.",
    "user": "A simulated user, who goes on after the input.",
    "new_thread": "It starts a new thread, which keeps the store.",
    "node": "The one node that runs, with the input as its state.",
    "store": "The items that the store starts with.",
}


def case_schema() -> dict[str, Any]:
    schema = TypeAdapter(Case).json_schema()
    fields = schema["properties"] = {name: schema["properties"][name] for name in CASE_FIELDS}
    for holder in (schema, schema["$defs"]["Turn"]):
        holder["additionalProperties"] = False
        for name, field in holder["properties"].items():
            del field["title"]
            field["description"] = _MEANINGS[name]
        holder["properties"]["checks"]["items"] = {"$ref": "#/$defs/Check"}
    # What the model's validators add to its types.
    for text in (fields["id"], fields["tags"]["items"], fields["ticket"]["anyOf"][0]):
        text["type"] = ["string", "number"]
    rule = {"$ref": "#/$defs/Rule"}
    fields["stubs"]["additionalProperties"] = {"anyOf": [rule, {"type": "array", "items": rule}]}
    schema["$defs"]["Rule"] = _keys_of(StubRule)
    fields["store"]["items"] = _keys_of(StoreItem)
    fields["user"]["anyOf"][0] = _keys_of(UserSettings)
    schema["anyOf"] = [{"required": [name]} for name in ("input", "turns", "user")]
    schema["not"] = {"required": ["input", "turns"]}
    schema["$defs"]["Check"] = {
        "type": "object",
        "minProperties": 1,
        "maxProperties": 1,
        "propertyNames": {"enum": sorted(checks.names())},
    }
    return {"$schema": "https://json-schema.org/draft/2020-12/schema", **schema}


def _keys_of(table: type[SettingsTable]) -> dict[str, Any]:
    schema = table.model_json_schema()
    for field in schema["properties"].values():
        del field["title"]
    return schema


if __name__ == "__main__":
    print(json.dumps(case_schema(), indent=2))
