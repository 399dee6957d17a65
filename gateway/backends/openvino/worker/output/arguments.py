"""Gives the untyped values of an XML tool call the types that the tool's schema asks for."""

import ast
import contextlib
import json
import warnings
from typing import Any

from gateway.backends.openvino.request.fields import Schema

_TYPES = {
    bool: "boolean",
    int: "integer",
    float: "number",
    str: "string",
    list: "array",
    dict: "object",
    type(None): "null",
}
_MAX_DEPTH = 4  # references may form a loop


def parameter_types(parameters: Schema | None, name: str) -> set[str]:
    """The JSON types that a parameter may have. Empty if the schema does not say."""
    properties = _resolve(parameters, parameters).get("properties")
    return _types(properties.get(name), parameters, _MAX_DEPTH) if isinstance(properties, dict) else set()


def convert(text: str, types: set[str]) -> Any:
    """A value that will not convert stays text."""
    word = text.strip()
    for parse, source in ((json.loads, word), (ast.literal_eval, word), (json.loads, word.lower())):
        with contextlib.suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
            with warnings.catch_warnings(action="ignore"):  # Python's would quote the reply
                value = json.loads(json.dumps(parse(source), allow_nan=False))
            kind = _TYPES[type(value)]
            if kind == "number" and value.is_integer() and "integer" in types:
                return int(value)
            if kind != "string" and (not types or kind in types or (kind == "integer" and "number" in types)):
                return value
            break
    return text


def _types(schema: Any, root: Schema | None, depth: int) -> set[str]:
    schema = _resolve(schema, root)
    if declared := schema.get("type"):
        return set(map(str, declared)) if isinstance(declared, list) else {str(declared)}
    values = [schema["const"]] if "const" in schema else schema.get("enum")
    if isinstance(values, list):
        return {_TYPES[type(value)] for value in values}
    options = schema.get("anyOf") or schema.get("oneOf") or schema.get("allOf")
    if isinstance(options, list) and depth:
        return {kind for option in options for kind in _types(option, root, depth - 1)}
    return set()


def _resolve(schema: Any, root: Any) -> Schema:
    if isinstance(schema, dict) and isinstance(reference := schema.get("$ref"), str):
        schema = root
        for key in reference.split("/")[1:]:
            schema = schema.get(key) if isinstance(schema, dict) else None
    return schema if isinstance(schema, dict) else {}
