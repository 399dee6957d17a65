"""Offers the tools of a Messages request to a chat model, which knows only functions and gets them all at once."""

from collections.abc import Sequence
from typing import Any

from gateway.api.formats import messages_schema as schema
from gateway.api.formats.chat_request import forced_tool_is_missing, function
from gateway.errors import ClientError


def tools_in_force(request: schema.MessagesRequest) -> list[schema.Tool]:
    """The request's tools, after the additions and removals that its turns announce."""
    tools = list(request.tools or ())
    removed: set[str] = set()
    for turn in request.messages:
        for block in () if isinstance(turn.content, str) else turn.content:
            if isinstance(block, schema.ToolRemovalBlock):
                removed.add(changed_name(block))
            elif isinstance(block, schema.ToolAdditionBlock):
                removed.discard(changed_name(block))
                if added := block.tool.definition:
                    tools = [*(tool for tool in tools if tool.name != added.name), added]
    return [tool for tool in tools if tool.name not in removed]


def changed_name(change: schema.ToolChange) -> str:
    return change.tool.definition.name if change.tool.definition else change.tool.name


def is_hosted(tool: schema.Tool) -> bool:
    """The provider runs such a tool, or its models were trained on it and need no schema."""
    return tool.type not in (None, "custom")


def tool_fields(tools: Sequence[schema.Tool], choice: schema.ToolChoice | None) -> dict[str, Any]:
    """The chat request's `tools`, `tool_choice` and `parallel_tool_calls`."""
    fields: dict[str, Any] = {"tools": [_function(tool) for tool in tools if not is_hosted(tool)]}
    if choice:
        _refuse_if_forced_on_hosted(tools, choice)
        fields["tool_choice"] = _tool_choice(choice)
        if choice.disable_parallel_tool_use:
            fields["parallel_tool_calls"] = False
    return fields


def _function(tool: schema.Tool) -> dict[str, Any]:
    if not tool.name or tool.input_schema is None:
        raise ClientError("Each tool needs a `name` and an `input_schema`.", param="tools")
    return function(tool.name, description=tool.description, parameters=tool.input_schema, strict=tool.strict)


def _refuse_if_forced_on_hosted(tools: Sequence[schema.Tool], choice: schema.ToolChoice) -> None:
    if choice.type not in ("any", "tool"):
        return
    allowed = [tool for tool in tools if choice.type == "any" or tool.name == choice.name]
    if allowed and all(map(is_hosted, allowed)):
        raise forced_tool_is_missing(str(allowed[0].type))


def _tool_choice(choice: schema.ToolChoice) -> str | dict[str, Any]:
    if choice.type == "any":
        return "required"
    if choice.type != "tool":
        return choice.type
    if not choice.name:
        raise ClientError("`tool_choice` needs the tool's `name`.", param="tool_choice")
    return function(choice.name)
