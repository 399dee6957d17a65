"""Offers the tools of a Responses request to a chat model, which knows only functions and has no namespaces."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from gateway.api.formats import responses_schema as schema
from gateway.api.formats.chat_request import function
from gateway.errors import ClientError

# The model sees a custom tool as a function of one string.
CUSTOM_ARGUMENT = "input"
_CUSTOM_PARAMETERS = {
    "type": "object",
    "properties": {CUSTOM_ARGUMENT: {"type": "string"}},
    "required": [CUSTOM_ARGUMENT],
}


@dataclass(frozen=True, slots=True)
class OfferedTool:
    tool: schema.FunctionTool | schema.CustomTool
    namespace: str | None = None

    @property
    def is_custom(self) -> bool:
        return isinstance(self.tool, schema.CustomTool)

    @property
    def function_name(self) -> str:
        return function_name(self.tool.name, self.namespace)

    def to_chat(self) -> dict[str, Any]:
        tool = self.tool
        if isinstance(tool, schema.FunctionTool):
            return function(
                self.function_name, description=tool.description, parameters=tool.parameters, strict=tool.strict
            )
        description = tool.description or ""
        grammar = tool.format
        if grammar and grammar.definition:
            description += f"\n\n`{CUSTOM_ARGUMENT}` must follow this {grammar.syntax} grammar:\n{grammar.definition}"
        return function(self.function_name, description=description, parameters=_CUSTOM_PARAMETERS)


def function_name(name: str, namespace: str | None) -> str:
    """The name under which the model sees a tool."""
    return f"{namespace.rstrip('_')}__{name}" if namespace else name


def offered_tools(request: schema.ResponsesRequest) -> dict[str, OfferedTool]:
    """The tools in `tools`, after the changes that the input announces, by their function names."""
    declared: dict[str, OfferedTool] = {}
    in_force: set[str] = set()
    for update in _tool_updates(request):
        if update.replace is not None:
            in_force.clear()
        for name in update.remove:
            in_force -= _named_by(name, declared)
        for entry in (*(update.replace or ()), *update.add):
            if entry.reference:
                in_force |= _named_by(entry.reference, declared)
            elif entry.definition:
                added = {tool.function_name: tool for tool in _members(entry.definition)}
                declared |= added
                in_force |= added.keys()
    return {name: tool for name, tool in declared.items() if name in in_force}


def _tool_updates(request: schema.ResponsesRequest) -> Iterator[schema.ToolUpdate]:
    yield _adding(request.tools or [])
    for item in request.items:
        if isinstance(item, schema.AdditionalTools):
            yield _adding(item.tools)
        elif isinstance(item, schema.ConfigurationUpdate) and item.tools:
            yield item.tools


def _adding(tools: list[schema.AnyTool]) -> schema.ToolUpdate:
    return schema.ToolUpdate(add=[schema.ToolEntry(definition=tool) for tool in tools])


def _members(tool: schema.AnyTool) -> list[OfferedTool]:
    if isinstance(tool, schema.NamespaceTool):
        return [OfferedTool(member, namespace=tool.name) for member in tool.tools]
    return [OfferedTool(tool)]


def _named_by(name: schema.ToolName, declared: dict[str, OfferedTool]) -> set[str]:
    if name.type == "namespace":
        return {key for key, tool in declared.items() if tool.namespace == name.name}
    return {function_name(name.name, name.namespace)} if name.type in ("function", "custom") else set()


def tool_fields(request: schema.ResponsesRequest, offered: dict[str, OfferedTool]) -> dict[str, Any]:
    """The chat request's `tools` and `tool_choice`. Chat has no `allowed_tools`, so the others are left out."""
    choice = request.tool_choice
    chat_choice: str | dict[str, Any] | None
    if not isinstance(choice, schema.ToolChoiceObject):
        chat_choice = choice
    elif choice.type == "allowed_tools":
        allowed = [_chosen_tool(named, offered) for named in choice.tools]
        offered = {tool.function_name: tool for tool in allowed}
        chat_choice = choice.mode
    else:
        chat_choice = function(_chosen_tool(choice, offered).function_name)
    return {"tools": [tool.to_chat() for tool in offered.values()], "tool_choice": chat_choice}


def _chosen_tool(choice: schema.NamedChoice | schema.ToolChoiceObject, offered: dict[str, OfferedTool]) -> OfferedTool:
    tool = offered.get(function_name(choice.name, choice.namespace))
    if tool is None:
        raise ClientError("`tool_choice` names a tool that is not in `tools`.", param="tool_choice")
    return tool
