"""Translates a request to Anthropic's Messages API into a chat request."""

from collections.abc import Sequence
from typing import Any

from gateway.api.formats import messages_schema as schema
from gateway.api.formats.chat_request import (
    MAX_QUOTED_CHARS,
    Conversation,
    Part,
    chat_body,
    function,
    json_schema_format,
    text_part,
    validate,
)
from gateway.errors import ClientError
from gateway.wire.json_text import json_text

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


def to_chat(body: dict[str, Any]) -> dict[str, Any]:
    request = validate(body, schema.MessagesRequest)
    if request.mcp_servers:
        raise ClientError("`mcp_servers` is not supported: the gateway runs no tools.", param="mcp_servers")
    messages = _messages(request)
    fields: dict[str, Any] = {
        "model": request.model,
        "messages": messages,
        "max_tokens": request.max_tokens,
        "stream": request.stream,
        "temperature": request.temperature,
        "top_p": request.top_p,
        "top_k": request.top_k,
        "tools": [_tool(tool) for tool in request.tools or ()],
        "response_format": _response_format(request),
    }
    if request.stop_sequences:
        fields["stop"] = request.stop_sequences
    if request.tool_choice:
        fields["tool_choice"] = _tool_choice(request.tool_choice)
        if request.tool_choice.disable_parallel_tool_use:
            fields["parallel_tool_calls"] = False
    template_arguments = body.get("chat_template_kwargs") or {}
    if request.thinking and isinstance(template_arguments, dict):
        thinking = request.thinking.type != "disabled"
        fields["chat_template_kwargs"] = {"enable_thinking": thinking} | template_arguments
    if _ends_with_unfinished_answer(messages):
        fields["continue_final_message"] = True
        fields["add_generation_prompt"] = False
    return chat_body(body, request, _IGNORED, fields)


def _ends_with_unfinished_answer(messages: list[dict[str, Any]]) -> bool:
    """In this API, a last message from the assistant is the start of the reply."""
    if not messages:
        return False
    last = messages[-1]
    return last["role"] == "assistant" and "tool_calls" not in last


def _messages(request: schema.MessagesRequest) -> list[dict[str, Any]]:
    conversation = Conversation()
    for part in _parts(request.system):
        if text := _without_billing_line(part["text"]):
            conversation.add_content("system", [text_part(text)])
    for turn in request.messages:
        if isinstance(turn.content, str):
            conversation.add_content(turn.role, [text_part(turn.content)])
        else:
            for block in turn.content:
                _add_block(conversation, turn.role, block)
    return conversation.messages()


def _without_billing_line(text: str) -> str:
    if not text.startswith(_BILLING_LINE):
        return text
    _, _, rest = text.partition("\n")
    return rest


def _add_block(conversation: Conversation, role: str, block: schema.TurnBlock) -> None:
    match block:
        case schema.ThinkingBlock():
            conversation.add_reasoning(block.thinking)
        case schema.RedactedThinkingBlock():
            pass  # Only Anthropic's service can read redacted thinking.
        case schema.ToolUseBlock():
            conversation.add_tool_call(block.id, block.name, json_text(block.input))
        case schema.ToolResultBlock():
            parts = _parts(block.content)
            if block.is_error:
                parts.insert(0, text_part("The tool failed."))
            conversation.add_tool_result(block.tool_use_id, parts)
        case _:
            conversation.add_content(role, [_part(block)])


def _parts(content: str | Sequence[schema.Content] | None) -> list[Part]:
    if isinstance(content, str):
        return [text_part(content)]
    return [_part(block) for block in content or ()]


def _part(block: schema.Content) -> Part:
    match block:
        case schema.TextBlock():
            return text_part(block.text)
        case schema.ToolReferenceBlock():
            return text_part(f"The tool {block.tool_name} is available.")
        case schema.ImageBlock():
            return {"type": "image_url", "image_url": {"url": _url(block.source)}}
        case schema.DocumentBlock():
            return _document_part(block)


def _document_part(document: schema.DocumentBlock) -> Part:
    source = document.source
    if isinstance(source, schema.Base64Source):
        return {"type": "file", "file": {"filename": document.title or "document.pdf", "file_data": _url(source)}}
    if document.title:
        return text_part(f"{document.title}\n\n{source.data}")
    return text_part(source.data)


def _url(source: schema.Base64Source | schema.UrlSource) -> str:
    if isinstance(source, schema.UrlSource):
        return source.url
    return f"data:{source.media_type};base64,{source.data}"


def _tool(tool: schema.Tool) -> dict[str, Any]:
    if tool.type is not None and tool.type != "custom":
        kind = tool.type[:MAX_QUOTED_CHARS]
        message = f"The tool type `{kind}` is not supported: only tools with their own `input_schema` are."
        raise ClientError(message, param="tools")
    if not tool.name or tool.input_schema is None:
        raise ClientError("Each tool needs a `name` and an `input_schema`.", param="tools")
    return function(tool.name, description=tool.description, parameters=tool.input_schema, strict=tool.strict)


def _tool_choice(choice: schema.ToolChoice) -> str | dict[str, Any]:
    if choice.type == "any":
        return "required"
    if choice.type != "tool":
        return choice.type
    if not choice.name:
        raise ClientError("`tool_choice` needs the tool's `name`.", param="tool_choice")
    return function(choice.name)


def _response_format(request: schema.MessagesRequest) -> dict[str, Any] | None:
    """The API has two places for the format, and `output_config.format` wins."""
    output = request.output_format
    if request.output_config and request.output_config.format:
        output = request.output_config.format
    return None if output is None else json_schema_format("output", output.schema)
