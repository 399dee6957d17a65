"""Gives the untyped values of an XML tool call the types that the tool's schema asks for."""

import ast
import json
import warnings
from typing import Any

from gateway.backends.openvino.request.fields import Schema

_JSON_TYPES = {
    bool: "boolean",
    int: "integer",
    float: "number",
    str: "string",
    list: "array",
    dict: "object",
    type(None): "null",
}
_MAX_DEPTH = 4  # The depth is limited because references may form a loop.


def parameter_types(parameters: Schema | None, name: str) -> set[str]:
    """The JSON types that a parameter may have. The set is empty if the schema does not say."""
    properties = _resolve(parameters, root=parameters).get("properties")
    if not isinstance(properties, dict):
        return set()
    return _types(properties.get(name), parameters, _MAX_DEPTH)


def convert(text: str, types: set[str]) -> Any:
    """A value that will not convert to one of `types` stays text."""
    try:
        value = _parse(text.strip())
    except ValueError:
        return text
    if isinstance(value, str):
        return text
    if isinstance(value, float) and value.is_integer() and "integer" in types:
        return int(value)
    return value if _is_allowed(_JSON_TYPES[type(value)], types) else text


def _is_allowed(json_type: str, types: set[str]) -> bool:
    if not types or json_type in types:
        return True
    return json_type == "integer" and "number" in types


def _parse(text: str) -> Any:
    """Models write values in JSON, in Python, or with capitals as in FALSE. Raises ValueError for any other text."""
    for parse in (json.loads, _parse_python, _parse_any_case):
        try:
            # The round trip turns tuples into lists, and refuses what JSON cannot hold.
            return json.loads(json.dumps(parse(text), allow_nan=False))
        except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
            continue
    raise ValueError("not a literal")


def _parse_python(text: str) -> Any:
    with warnings.catch_warnings(action="ignore"):  # Python's warnings would quote the reply in the log.
        return ast.literal_eval(text)


def _parse_any_case(text: str) -> Any:
    return json.loads(text.lower())


def _types(schema: Any, root: Schema | None, depth_left: int) -> set[str]:
    schema = _resolve(schema, root)
    if declared := schema.get("type"):
        names = declared if isinstance(declared, list) else [declared]
        return {str(name) for name in names}

    values = [schema["const"]] if "const" in schema else schema.get("enum")
    if isinstance(values, list):
        return {_JSON_TYPES[type(value)] for value in values}

    types: set[str] = set()
    if depth_left > 0:
        for alternative in _alternatives(schema):
            types |= _types(alternative, root, depth_left - 1)
    return types


def _alternatives(schema: Schema) -> list[Any]:
    for keyword in ("anyOf", "oneOf", "allOf"):
        alternatives = schema.get(keyword)
        if isinstance(alternatives, list) and alternatives:
            return alternatives
    return []


def _resolve(schema: Any, root: Schema | None) -> Schema:
    """Follows a reference such as #/$defs/place. What is not a schema becomes the empty one."""
    if not isinstance(schema, dict):
        return {}
    reference = schema.get("$ref")
    if not isinstance(reference, str):
        return schema
    _, *keys = reference.split("/")
    target: Any = root
    for key in keys:
        if not isinstance(target, dict):
            return {}
        target = target.get(key)
    return target if isinstance(target, dict) else {}
