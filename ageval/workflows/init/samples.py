"""Starter cases, shaped by the JSON Schema of a target's input."""

from typing import Any

_TEXTS = {
    "greeting": "Hello, what can you help me with?",
    "off-topic": "What is the tallest mountain?",
    "dirty-input": "  helo,, WHAT can u do?? ",
}
_TEXT_KEYS = ("messages", "question", "query", "text", "input", "message", "prompt", "topic")
_SUPPLIED_BY_LANGGRAPH = ("is_last_step", "remaining_steps", "jump_to", "structured_response")
_FORMATS = {
    "date": "2025-01-31",
    "date-time": "2025-01-31T12:00:00Z",
    "time": "12:00:00",
    "email": "user@example.com",
    "uri": "https://example.com/",
    "uuid": "00000000-0000-4000-8000-000000000000",
}
_DEEPEST = 6  # a schema may refer to itself

Schema = dict[str, Any]


def starter_cases(schema: Schema) -> list[dict[str, Any]]:
    """A few cases that differ in their text, or one if the input holds no text."""
    cases = [{"id": name, "input": _input(schema, text)} for name, text in _TEXTS.items()]
    if cases[0]["input"] == cases[1]["input"]:
        cases = [{"id": "first", "input": cases[0]["input"]}]
    return [{**case, "expect": {}} for case in cases]


def without_keys(root: Schema, keys: set[str]) -> Schema:
    """The schema as it is, if no key would be left."""
    schema = _resolved(root, root)
    fields = {key: field for key, field in schema.get("properties", {}).items() if key not in keys}
    return {**schema, "properties": fields, "$defs": root.get("$defs", {})} if fields else root


def _input(root: Schema, text: str) -> Any:
    schema = _resolved(root, root)
    if not schema.get("properties"):
        if schema.get("type") == "object":
            return {"text": text}
        return _with_text("", schema, text) if _takes_text("", schema) else _sample(schema, root, 0)
    fields = {
        key: field
        for key, field in schema["properties"].items()
        if key not in _SUPPLIED_BY_LANGGRAPH
    }
    texts = [key for key in fields if _takes_text(key, _resolved(fields[key], root))]
    main = min(texts, key=lambda key: (_TEXT_KEYS + tuple(texts)).index(key), default=None)
    # A state's optional keys are filled too, since a node may read them all the same.
    needed = schema.get("required", ()) if main == "messages" else fields
    return {
        key: _with_text(key, _resolved(field, root), text)
        if key == main
        else _sample(field, root, 1)
        for key, field in fields.items()
        if key == main or (key in needed and "default" not in field)
    }


def _takes_text(key: str, schema: Schema) -> bool:
    if key == "messages" or (not key and schema.get("type") is None):
        return True
    return schema.get("type") == "string" and not schema.keys() & {"enum", "const", "format"}


def _with_text(key: str, schema: Schema, text: str) -> Any:
    if key != "messages" or schema.get("type") == "string":
        return text[: schema.get("maxLength")]
    if schema.get("items", {}).get("type") == "string":
        return [text]
    return [{"role": "user", "content": text}]


def _resolved(schema: Schema, root: Schema) -> Schema:
    """What a reference points at, or the first alternative that is not null."""
    for _ in range(_DEEPEST):
        if "$ref" in schema:
            schema = root.get("$defs", {}).get(schema["$ref"].rpartition("/")[2], {})
        elif options := schema.get("anyOf") or schema.get("oneOf") or schema.get("allOf"):
            schema = next((each for each in options if each.get("type") != "null"), {})
    return schema


def _sample(schema: Schema, root: Schema, depth: int) -> Any:
    """The plainest value that the schema allows."""
    if depth > _DEEPEST or {"type": "null"} in schema.get("anyOf", ()):
        return None
    schema = _resolved(schema, root)
    if "const" in schema or "enum" in schema:
        return schema.get("enum", [schema.get("const")])[0]
    match schema.get("type"):
        case "object":
            fields = schema.get("properties", {})
            required = (key for key in fields if key in schema.get("required", ()))
            return {key: _sample(fields[key], root, depth + 1) for key in required}
        case "array":
            return [_sample(schema.get("items", {}), root, depth + 1)] * schema.get("minItems", 0)
        case "string":
            return _FORMATS.get(schema.get("format", ""), "x" * schema.get("minLength", 0))
        case "integer" | "number":
            return schema.get("minimum", schema.get("exclusiveMinimum", -1) + 1)
        case "boolean":
            return False
    return None
