"""Translates a request to Anthropic's Messages API into a chat request."""

from collections.abc import Sequence
from typing import Any

from gateway.api.formats import messages_schema as schema
from gateway.api.formats.chat_request import (
    ChatBuilder,
    Translated,
    chat_body,
    json_schema_format,
    text_part,
    validate,
)
from gateway.api.formats.hosted import as_note, objects_in, restate_stored_files
from gateway.api.formats.messages_tools import changed_name, is_hosted, tool_fields, tools_in_force
from gateway.wire.adjustments import Adjustment
from gateway.wire.history import Part
from gateway.wire.json_text import json_text
from gateway.wire.reasoning import HostedThinking

UNSIGNED = "unsigned"  # Clients drop thinking that has no signature, and engines want that thinking back.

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
# The types of the blocks that Anthropic's service makes for itself end in these.
_HOSTED_ENDINGS = (
    "_tool_use",
    "_tool_result",
    "_tool_listing",
    "browser_state",
    "compaction",
    "container_upload",
    "fallback",
)


def to_chat(body: dict[str, Any]) -> Translated:
    adjusted: set[Adjustment] = set()
    if _restate_hosted_blocks(body):
        adjusted.add("hosted_history")
    if restate_stored_files(_blocks_of_history(body), "text"):
        adjusted.add("media")
    request = validate(body, schema.MessagesRequest)
    tools = tools_in_force(request)
    if request.mcp_servers or any(map(is_hosted, tools)):
        adjusted.add("hosted_tools")
    conversation = _conversation(request)
    messages = conversation.messages()
    fields: dict[str, Any] = {
        "model": request.model,
        "messages": messages,
        "max_tokens": request.max_tokens,
        "stream": request.stream,
        "temperature": request.temperature,
        "top_p": request.top_p,
        "top_k": request.top_k,
        **tool_fields(tools, request.tool_choice),
        "response_format": _response_format(request),
    }
    if request.stop_sequences:
        fields["stop"] = request.stop_sequences
    template_arguments = body.get("chat_template_kwargs") or {}
    if request.thinking and isinstance(template_arguments, dict):
        thinking = request.thinking.type != "disabled"
        fields["chat_template_kwargs"] = {"enable_thinking": thinking} | template_arguments
    if _ends_with_unfinished_answer(messages):
        fields["continue_final_message"] = True
        fields["add_generation_prompt"] = False
    budget_tokens = request.thinking.budget_tokens if request.thinking else None
    return Translated(
        body=chat_body(body, request, _IGNORED, fields),
        adjusted=adjusted,
        new_parts=conversation.new_parts,
        thinking=HostedThinking(budget_tokens, conversation.signed_reasoning()),
    )


def _restate_hosted_blocks(body: dict[str, Any]) -> bool:
    """Turns each into a text block, in place. Returns whether there were any."""
    has_any = False
    for turn in objects_in(body.get("messages")):
        for block in (*objects_in(turn.get("content")), *_blocks_in_results(turn)):
            if str(block.get("type")).endswith(_HOSTED_ENDINGS):
                block.update(text_part(as_note(block)))
                has_any = True
    return has_any


def _blocks_of_history(body: dict[str, Any]) -> list[dict[str, Any]]:
    """Every block but those that the user has just sent."""
    turns = objects_in(body.get("messages"))
    newest = next((turn for turn in reversed(turns) if turn.get("role") == "user"), None)
    blocks = [block for turn in turns if turn is not newest for block in objects_in(turn.get("content"))]
    return blocks + [block for turn in turns for block in _blocks_in_results(turn)]


def _blocks_in_results(turn: dict[str, Any]) -> list[dict[str, Any]]:
    results = [block for block in objects_in(turn.get("content")) if block.get("type") == "tool_result"]
    return [block for result in results for block in objects_in(result.get("content"))]


def _ends_with_unfinished_answer(messages: list[dict[str, Any]]) -> bool:
    """In this API, a last message from the assistant is the start of the reply."""
    if not messages:
        return False
    last = messages[-1]
    return last["role"] == "assistant" and "tool_calls" not in last


def _conversation(request: schema.MessagesRequest) -> ChatBuilder:
    conversation = ChatBuilder()
    for part in _parts(request.system):
        if text := _without_billing_line(part["text"]):
            conversation.add_content("system", [text_part(text)])
    for turn in request.messages:
        if turn.role == "user":
            conversation.begin_user_turn()
        if isinstance(turn.content, str):
            conversation.add_content(turn.role, [text_part(turn.content)])
        else:
            for block in turn.content:
                _add_block(conversation, turn.role, block)
    return conversation


def _without_billing_line(text: str) -> str:
    if not text.startswith(_BILLING_LINE):
        return text
    _, _, rest = text.partition("\n")
    return rest


def _add_block(conversation: ChatBuilder, role: str, block: schema.TurnBlock) -> None:
    match block:
        case schema.ThinkingBlock():
            conversation.add_reasoning(block.thinking)
            if block.signature and block.signature != UNSIGNED:
                signed = {"type": "thinking", "thinking": block.thinking, "signature": block.signature}
                conversation.add_signed_reasoning(signed)
        case schema.RedactedThinkingBlock():
            conversation.add_signed_reasoning({"type": "redacted_thinking", "data": block.data})
        case schema.ToolAdditionBlock() | schema.ToolRemovalBlock():
            state = "available" if isinstance(block, schema.ToolAdditionBlock) else "no longer available"
            if name := changed_name(block):
                conversation.add_content(role, [text_part(f"The tool {name} is {state}.")])
        case schema.ToolUseBlock():
            conversation.add_tool_call(block.id, block.name, json_text(block.input))
        case schema.ToolResultBlock():
            parts = _parts(block.content)
            if block.is_error:
                parts.insert(0, text_part("The tool failed."))
            conversation.add_tool_result(block.tool_use_id, parts)
        case _:
            conversation.add_content(role, _parts_of_block(block))


def _parts(content: str | Sequence[schema.Content] | None) -> list[Part]:
    if isinstance(content, str):
        return [text_part(content)]
    return [part for block in content or () for part in _parts_of_block(block)]


def _parts_of_block(block: schema.Content) -> list[Part]:
    match block:
        case schema.TextBlock():
            return [text_part(block.text)]
        case schema.ToolReferenceBlock():
            return [text_part(f"The tool {block.tool_name} is available.")]
        case schema.SearchResultBlock():
            return [text_part("\n".join([f"{block.title} ({block.source})", *(one.text for one in block.content)]))]
        case schema.ImageBlock():
            return [{"type": "image_url", "image_url": {"url": _url(block.source)}}]
        case schema.DocumentBlock():
            return _document_parts(block)


def _document_parts(document: schema.DocumentBlock) -> list[Part]:
    source = document.source
    context = [text_part(document.context)] if document.context else []
    if isinstance(source, schema.Base64Source):
        file = {"filename": document.title or "document.pdf", "file_data": _url(source)}
        return [*context, {"type": "file", "file": file}]
    title = [text_part(document.title)] if document.title else []
    return title + context + _parts(source.data if isinstance(source, schema.TextSource) else source.content)


def _url(source: schema.Base64Source | schema.UrlSource) -> str:
    if isinstance(source, schema.UrlSource):
        return source.url
    return f"data:{source.media_type};base64,{source.data}"


def _response_format(request: schema.MessagesRequest) -> dict[str, Any] | None:
    """The API has two places for the format, and `output_config.format` wins."""
    output = request.output_format
    if request.output_config and request.output_config.format:
        output = request.output_config.format
    return None if output is None else json_schema_format("output", output.schema)
