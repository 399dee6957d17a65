"""Requests in llama-server's terms, whether it runs alone or under Docker Model Runner."""

from typing import Any

from gateway.errors import ClientError


def restate_for_llama_server(body: dict[str, Any]) -> None:
    """Says again, in the server's own terms, what it would otherwise pass over in silence."""
    if "repetition_penalty" in body:
        body.setdefault("repeat_penalty", body["repetition_penalty"])
    if body.get("response_format") == {"type": "json_object"}:
        body["response_format"] = {"type": "json_object", "schema": {"type": "object"}}
    body.pop("texts", None)  # In a rerank, this field would replace `documents`.
    restate_named_tool_choice(body)


def restate_named_tool_choice(body: dict[str, Any]) -> None:
    """The choice of one function becomes a required call with only that function on offer."""
    name = _function_name(body.get("tool_choice"))
    if not name or not isinstance(body.get("tools"), list):
        return
    chosen = [tool for tool in body["tools"] if _function_name(tool) == name]
    if not chosen:
        raise ClientError("`tool_choice` names a function that is not in `tools`.", param="tool_choice")
    body["tools"] = chosen
    body["tool_choice"] = "required"


def _function_name(tool: Any) -> Any:
    match tool:
        case {"function": {"name": name}}:
            return name
    return None
