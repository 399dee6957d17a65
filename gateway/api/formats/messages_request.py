"""Anthropic's Messages request, and its chat equivalent."""

from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta, Struct

from gateway.api.formats.chat_request import (
    Conversation,
    Part,
    chat_body,
    function,
    json_schema_format,
    text_part,
    validate,
)
from gateway.errors import ClientError

# Fields that steer Anthropic's own service, and mean nothing to an engine.
_IGNORED = (
    "billing_policy",
    "cache_control",
    "compaction",
    "container",
    "context_management",
    "diagnostics",
    "fallbacks",
    "inference_geo",
    "metadata",
    "service_tier",
    "speed",
)
# Claude Code opens its system prompt with this line, which changes with each request and would void the prefix cache.
_BILLING_LINE = "x-anthropic-billing-header:"


class Base64Source(Struct, tag="base64"):
    media_type: str
    data: str


class UrlSource(Struct, tag="url"):
    url: str


class TextSource(Struct, tag="text"):
    data: str


class TextBlock(Struct, tag="text"):
    text: str


class ImageBlock(Struct, tag="image"):
    source: Base64Source | UrlSource


class DocumentBlock(Struct, tag="document"):
    source: TextSource | Base64Source
    title: str | None = None


class ToolReferenceBlock(Struct, tag="tool_reference"):
    tool_name: str


_Content = TextBlock | ImageBlock | DocumentBlock | ToolReferenceBlock


class ThinkingBlock(Struct, tag="thinking"):
    thinking: str


class RedactedThinkingBlock(Struct, tag="redacted_thinking"):
    pass


class ToolUseBlock(Struct, tag="tool_use"):
    id: str
    name: str
    input: dict[str, Any]


class ToolResultBlock(Struct, tag="tool_result"):
    tool_use_id: str
    content: str | list[_Content] | None = None
    is_error: bool | None = None


class Turn(Struct):
    role: Literal["user", "assistant", "system"]
    content: str | list[_Content | ThinkingBlock | RedactedThinkingBlock | ToolUseBlock | ToolResultBlock]


class Tool(Struct):
    name: str = ""
    type: str | None = None
    description: str | None = None
    input_schema: dict[str, Any] | None = None
    strict: bool | None = None


class ToolChoice(Struct):
    type: Literal["auto", "any", "tool", "none"]
    name: str = ""
    disable_parallel_tool_use: bool | None = None


class Thinking(Struct):
    type: Annotated[str, Meta(description="`disabled` turns it off; `enabled` and `adaptive` turn it on.")]


class OutputFormat(Struct):
    type: Literal["json_schema"]
    schema: dict[str, Any]


class OutputConfig(Struct):
    format: OutputFormat | None = None


class MessagesRequest(Struct):
    """Fields that the Messages API does not define go to the engine unchanged."""

    model: str
    messages: Annotated[list[Turn], Meta(min_length=1)]
    max_tokens: int | None = None
    system: str | list[TextBlock] | None = None
    stream: bool | None = None
    stop_sequences: list[str] | None = None
    temperature: float | None = None
    top_p: float | None = None
    top_k: int | None = None
    tools: list[Tool] | None = None
    tool_choice: ToolChoice | None = None
    thinking: Thinking | None = None
    output_config: OutputConfig | None = None
    output_format: OutputFormat | None = None
    mcp_servers: Annotated[list[Any] | None, Meta(description="Not supported.")] = None


def to_chat(body: dict[str, Any]) -> dict[str, Any]:
    request = validate(body, MessagesRequest)
    if request.mcp_servers:
        raise ClientError("`mcp_servers` is not supported: the gateway runs no tools.", param="mcp_servers")
    choice = request.tool_choice
    output = (request.output_config and request.output_config.format) or request.output_format
    messages = _messages(request)
    fields = {
        "model": request.model,
        "messages": messages,
        "max_tokens": request.max_tokens,
        "stream": request.stream,
        "stop": request.stop_sequences or None,
        "temperature": request.temperature,
        "top_p": request.top_p,
        "top_k": request.top_k,
        "tools": [_tool(tool) for tool in request.tools or ()],
        "tool_choice": choice and _tool_choice(choice),
        "parallel_tool_calls": False if choice and choice.disable_parallel_tool_use else None,
        "response_format": output and json_schema_format("output", output.schema),
    }
    arguments = body.get("chat_template_kwargs") or {}
    if request.thinking and isinstance(arguments, dict):
        fields["chat_template_kwargs"] = {"enable_thinking": request.thinking.type != "disabled"} | arguments
    if messages and messages[-1]["role"] == "assistant" and "tool_calls" not in messages[-1]:  # a prefill
        fields |= {"continue_final_message": True, "add_generation_prompt": False}
    return chat_body(body, request, _IGNORED, fields)


def _messages(request: MessagesRequest) -> list[dict[str, Any]]:
    conversation = Conversation()
    for part in _parts(request.system):
        text = part["text"].partition("\n")[2] if part["text"].startswith(_BILLING_LINE) else part["text"]
        conversation.say("system", [text_part(text)] if text else [])
    for turn in request.messages:
        for block in [TextBlock(turn.content)] if isinstance(turn.content, str) else turn.content:
            match block:
                case ThinkingBlock():
                    conversation.think(block.thinking)
                case RedactedThinkingBlock():
                    pass
                case ToolUseBlock():
                    conversation.call(block.id, block.name, msgspec.json.encode(block.input).decode())
                case ToolResultBlock():
                    verdict = [text_part("The tool failed.")] if block.is_error else []
                    conversation.result(block.tool_use_id, verdict + _parts(block.content))
                case _:
                    conversation.say(turn.role, [_part(block)])
    return conversation.messages()


def _parts(content: str | list[_Content] | list[TextBlock] | None) -> list[Part]:
    return [text_part(content)] if isinstance(content, str) else [_part(block) for block in content or ()]


def _part(block: _Content) -> Part:
    match block:
        case TextBlock():
            return text_part(block.text)
        case ToolReferenceBlock():
            return text_part(f"The tool {block.tool_name} is available.")
        case ImageBlock():
            return {"type": "image_url", "image_url": {"url": _url(block.source)}}
    if isinstance(block.source, TextSource):
        return text_part(f"{block.title}\n\n{block.source.data}" if block.title else block.source.data)
    return {"type": "file", "file": {"filename": block.title or "document.pdf", "file_data": _url(block.source)}}


def _url(source: Base64Source | UrlSource) -> str:
    return source.url if isinstance(source, UrlSource) else f"data:{source.media_type};base64,{source.data}"


def _tool(tool: Tool) -> dict[str, Any]:
    if tool.type not in (None, "custom"):
        message = f"The tool type `{tool.type[:80]}` is not supported: only tools with their own `input_schema` are."
        raise ClientError(message, param="tools")
    if not tool.name or tool.input_schema is None:
        raise ClientError("Each tool needs a `name` and an `input_schema`.", param="tools")
    return function(tool.name, description=tool.description, parameters=tool.input_schema, strict=tool.strict)


def _tool_choice(choice: ToolChoice) -> str | dict[str, Any]:
    if choice.type != "tool":
        return "required" if choice.type == "any" else choice.type
    if not choice.name:
        raise ClientError("`tool_choice` needs the tool's `name`.", param="tool_choice")
    return function(choice.name)
