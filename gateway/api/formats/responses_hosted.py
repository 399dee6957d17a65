"""Takes OpenAI's hosted and built-in tools out of a Responses request, in place, before it is validated."""

from typing import Any

from gateway.api.formats.chat_request import forced_tool_is_missing
from gateway.api.formats.hosted import as_note, objects_in, restate_stored_files
from gateway.wire.adjustments import Adjustment

_OWN_TOOLS = ("function", "custom", "namespace")
_OWN_ITEMS = ("function_call", "function_call_output", "custom_tool_call", "custom_tool_call_output")
# The types of hosted items end in these. The first are the model's doing, and the second are answers to it.
_MODELS_ENDINGS = ("_call", "mcp_list_tools", "mcp_approval_request", "program")
_ANSWERS_ENDINGS = (
    "_output",
    "agent_message",
    "compaction",
    "mcp_approval_response",
    "reasoning_deadline",
    "time_reminder",
)


def remove_hosted(body: dict[str, Any]) -> set[Adjustment]:
    """Raises ClientError if the request demands a call of such a tool."""
    adjusted: set[Adjustment] = set()
    items = objects_in(body.get("input"))
    for item in items:
        if _restate(item):
            adjusted.add("hosted_history")
    if restate_stored_files(_parts_of_history(items), "input_text"):
        adjusted.add("media")

    offers = [body, *(item for item in items if item.get("type") == "additional_tools")]
    removed = [kind for offer in offers for kind in _remove_tools(offer)]
    entries = [entry for item in items for entry in _tool_entries(item)]
    removed += [entry.pop("definition")["type"] for entry in entries if _is_hosted(entry.get("definition"))]
    if removed:
        adjusted.add("hosted_tools")
    has_own_tools = any(offer.get("tools") for offer in offers) or any(entry.get("definition") for entry in entries)
    _check_choice(body.get("tool_choice"), removed, has_own_tools)
    return adjusted


def _restate(item: dict[str, Any]) -> bool:
    """A hosted item becomes a message. The tools that a search found are offered from then on."""
    kind = str(item.get("type"))
    answers_no_call = kind == "function_call_output" and item.get("name") and not item.get("call_id")
    if (kind in _OWN_ITEMS and not answers_no_call) or not kind.endswith(_MODELS_ENDINGS + _ANSWERS_ENDINGS):
        return False
    if kind == "tool_search_output":
        item.update(type="additional_tools", tools=item.get("tools") or [])
    else:
        role = "assistant" if kind.endswith(_MODELS_ENDINGS) else "user"
        item.update(type="message", role=role, content=as_note(item))
    return True


def _parts_of_history(items: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """The content of every item but the user's newest message."""
    newest = next((item for item in reversed(items) if item.get("role") == "user" or "call_id" in item), None)
    parts = [part for item in items if item is not newest for part in objects_in(item.get("content"))]
    return parts + [part for item in items for part in objects_in(item.get("output"))]


def _remove_tools(holder: dict[str, Any]) -> list[str]:
    """Returns the types of those that it took out of `holder["tools"]`."""
    removed = [tool["type"] for tool in objects_in(holder.get("tools")) if _is_hosted(tool)]
    if removed:
        holder["tools"] = [tool for tool in holder["tools"] if not _is_hosted(tool)]
    return removed


def _tool_entries(item: dict[str, Any]) -> list[dict[str, Any]]:
    match item:
        case {"type": "configuration_update", "tools": dict(update)}:
            return objects_in(update.get("add")) + objects_in(update.get("replace"))
    return []


def _is_hosted(tool: Any) -> bool:
    return isinstance(tool, dict) and isinstance(tool.get("type"), str) and tool["type"] not in _OWN_TOOLS


def _check_choice(choice: Any, removed: list[str], has_own_tools: bool) -> None:
    if isinstance(choice, dict) and choice.get("type") == "allowed_tools":
        removed = _remove_tools(choice)
        has_own_tools = bool(choice.get("tools"))
        choice = choice.get("mode")
    if _is_hosted(choice):
        raise forced_tool_is_missing(choice["type"])
    if choice == "required" and removed and not has_own_tools:
        raise forced_tool_is_missing(removed[0])
