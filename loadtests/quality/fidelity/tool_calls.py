"""Judges a build's tool calls against their schemas, and against the reference's calls."""

from collections.abc import Sequence
from typing import Any

import msgspec
from jsonschema import Draft202012Validator
from jsonschema.validators import validator_for
from msgspec import Struct
from referencing import Registry
from referencing.exceptions import Unresolvable

from loadtests.quality.fidelity.replies import ToolCall

_Tools = Sequence[dict[str, Any]]


class CallVerdict(Struct, kw_only=True):
    valid: bool | None  # This is None if neither build called a tool.
    same: bool | None  # This is None if the reference called none.


def check_schemas(tools: _Tools) -> None:
    """Raises jsonschema's SchemaError."""
    for schema in _schemas(tools).values():
        _dialect(schema).check_schema(schema)


def judge_calls(calls: Sequence[ToolCall], reference: Sequence[ToolCall], tools: _Tools) -> CallVerdict:
    """An engine returns a call that it cannot parse as text. So where the reference called, no call is a bad one."""
    schemas = _schemas(tools)
    valid = bool(calls) and all(_fits(call, schemas) for call in calls)
    ours, theirs = ([(call.name, _arguments(call)) for call in side] for side in (calls, reference))
    same = len(ours) == len(theirs) and all(ours.count(call) == theirs.count(call) for call in ours)
    return CallVerdict(valid=valid if calls or reference else None, same=same if reference else None)


def _schemas(tools: _Tools) -> dict[str, Any]:
    functions = [tool["function"] for tool in tools if isinstance(tool.get("function"), dict)]
    return {str(function.get("name")): function.get("parameters") or {} for function in functions}


def _dialect(schema: Any) -> Any:
    return validator_for(schema, Draft202012Validator) if isinstance(schema, dict) else Draft202012Validator


def _arguments(call: ToolCall) -> dict[str, Any] | str:
    """Arguments that are no JSON object stay text."""
    try:
        return msgspec.json.decode(call.arguments, type=dict[str, Any])
    except (msgspec.DecodeError, RecursionError):
        return call.arguments


def _fits(call: ToolCall, schemas: dict[str, Any]) -> bool:
    arguments = _arguments(call)
    if call.name not in schemas or isinstance(arguments, str):
        return False
    schema = schemas[call.name]
    try:
        # Without a registry of its own, the validator would fetch any address that a `$ref` names.
        return bool(_dialect(schema)(schema, registry=Registry()).is_valid(arguments))
    except (Unresolvable, RecursionError):
        return False
