"""Refuses a JSON Schema that the grammar compiler, XGrammar, would accept and then not enforce."""

from collections.abc import Iterator
from typing import Any

from gateway.backends.openvino.request.fields import Schema
from gateway.errors import Unfit

_UNENFORCED = (
    "contains",
    "dependencies",
    "dependentRequired",
    "dependentSchemas",
    "if",
    "multipleOf",
    "not",
    "uniqueItems",
)
_SUBSCHEMAS = ("items", "prefixItems", "additionalProperties", "anyOf", "oneOf", "allOf")
_NAMED_SUBSCHEMAS = ("properties", "patternProperties", "$defs", "definitions")


def require_enforceable(root: Schema) -> None:
    for schema in _walk(root):
        if keyword := _unenforced_keyword(schema):
            raise Unfit(f"The engine cannot enforce the JSON Schema keyword `{keyword}`.")


def _unenforced_keyword(schema: Schema) -> str | None:
    for keyword in _UNENFORCED:
        if schema.get(keyword, False) is not False:
            return keyword
    all_of = schema.get("allOf")
    if isinstance(all_of, list) and len(all_of) > 1:
        return "allOf"
    return None


def _walk(root: Schema) -> Iterator[Schema]:
    """The schema and all that are nested in it."""
    pending: list[Any] = [root]
    while pending:
        node = pending.pop()
        if isinstance(node, list):
            pending.extend(node)
        elif isinstance(node, dict):
            yield node
            pending.extend(node.get(keyword) for keyword in _SUBSCHEMAS)
            for keyword in _NAMED_SUBSCHEMAS:
                if isinstance(node.get(keyword), dict):
                    pending.extend(node[keyword].values())
