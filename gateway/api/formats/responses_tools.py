"""Offers the tools of a Responses request to a chat model, which knows only functions and has no namespaces."""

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
    """The tools in `tools` and those that the input adds, by their function names."""
    declared = list(request.tools or ())
    for item in request.input:
        if isinstance(item, schema.AdditionalTools):
            declared += item.tools
    offered: list[OfferedTool] = []
    for tool in declared:
        if isinstance(tool, schema.NamespaceTool):
            offered += [OfferedTool(member, namespace=tool.name) for member in tool.tools]
        else:
            offered.append(OfferedTool(tool))
    return {tool.function_name: tool for tool in offered}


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
