"""The request's settings that a response repeats. The Open Responses specification requires every one of them."""

from typing import Any

_DEFAULTS: dict[str, Any] = {
    "frequency_penalty": 0,
    "instructions": None,
    "max_output_tokens": None,
    "max_tool_calls": None,
    "metadata": {},
    "parallel_tool_calls": True,
    "presence_penalty": 0,
    "prompt_cache_key": None,
    "reasoning": None,
    "safety_identifier": None,
    "temperature": 1,
    "text": {},
    "tool_choice": "auto",
    "tools": [],
    "top_p": 1,
    "user": None,
}
# These hold whatever the request asks for.
_FIXED: dict[str, Any] = {
    "background": False,
    "previous_response_id": None,
    "service_tier": "default",
    "store": False,
    "top_logprobs": 0,
    "truncation": "disabled",
}
# A response has all the fields of these objects, though a request may leave some out.
_FUNCTION = {"description": None, "parameters": None, "strict": None}
_REASONING = {"effort": None, "summary": None}
_JSON_SCHEMA = {"name": "output", "description": None, "schema": None, "strict": False}


def echoed_settings(body: dict[str, Any]) -> dict[str, Any]:
    """`body` has been validated."""
    settings = _with_defaults(_DEFAULTS, {name: body.get(name) for name in _DEFAULTS})
    settings["tools"] = [_FUNCTION | tool if tool["type"] == "function" else tool for tool in settings["tools"]]
    if settings["reasoning"] is not None:
        settings["reasoning"] = _REASONING | settings["reasoning"]
    settings["text"] = _with_defaults({"format": {"type": "text"}}, settings["text"])
    if settings["text"]["format"]["type"] == "json_schema":
        settings["text"]["format"] = _with_defaults(_JSON_SCHEMA, settings["text"]["format"])
    choice = settings["tool_choice"]
    if isinstance(choice, dict) and choice["type"] == "allowed_tools":
        settings["tool_choice"] = {"mode": "auto"} | choice
    return settings | _FIXED


def _with_defaults(defaults: dict[str, Any], given: dict[str, Any]) -> dict[str, Any]:
    return defaults | {name: value for name, value in given.items() if value is not None}
