"""Translates a request to OpenAI's Responses API into a chat request."""

from typing import Any

from gateway.api.formats import responses_schema as schema
from gateway.api.formats.chat_request import (
    ChatBuilder,
    Translated,
    chat_body,
    json_schema_format,
    text_part,
    validate,
    without_nulls,
)
from gateway.api.formats.hosted import objects_in
from gateway.api.formats.responses_signatures import signed_block
from gateway.api.formats.responses_tools import CUSTOM_ARGUMENT, OfferedTool, function_name, tool_fields
from gateway.errors import ClientError
from gateway.wire.adjustments import Adjustment
from gateway.wire.history import Part
from gateway.wire.json_text import json_text
from gateway.wire.reasoning import HostedThinking

_STATEFUL_FIELDS = ("previous_response_id", "conversation", "prompt", "background")
# Fields that steer OpenAI's own service, and mean nothing to an engine.
_IGNORED = (
    *_STATEFUL_FIELDS,
    "client_metadata",
    "context_management",
    "include",
    "max_tool_calls",
    "prompt_cache_key",
    "prompt_cache_options",
    "prompt_cache_retention",
    "safety_identifier",
    "service_tier",
    "store",
    "top_logprobs",
    "truncation",
)
_STATELESS = "the gateway stores nothing, so send the whole conversation in `input`, with `store: false`"


def read_request(body: dict[str, Any]) -> schema.ResponsesRequest:
    """Features that the gateway lacks are refused first, with better advice than validation would give."""
    _refuse_stateful_fields(body)
    for item in objects_in(body.get("input")):
        item.setdefault("type", _implied_type(item))
        if item["type"] == "item_reference":
            raise ClientError(f"An `item_reference` is not supported: {_STATELESS}.", param="input")
    return validate(body, schema.ResponsesRequest)


def to_chat(
    body: dict[str, Any], request: schema.ResponsesRequest, tools: dict[str, OfferedTool], adjusted: set[Adjustment]
) -> Translated:
    conversation = _conversation(request)
    messages = conversation.messages()
    if not messages:
        raise ClientError("`input` must be a string, or a list of at least one message.", param="input")
    fields = {
        "model": request.model,
        **tool_fields(request, tools),
        "parallel_tool_calls": request.parallel_tool_calls,
        "messages": messages,
        "max_tokens": request.max_output_tokens,
        "stream": request.stream,
        "temperature": request.temperature,
        "top_p": request.top_p,
    }
    initial = schema.ConfigurationUpdate(reasoning=request.reasoning, text=request.text)
    updates = [item for item in request.items if isinstance(item, schema.ConfigurationUpdate)]
    for settings in (initial, *updates):
        if settings.reasoning and settings.reasoning.effort:
            fields["reasoning_effort"] = settings.reasoning.effort
        if settings.text and settings.text.format:
            fields["response_format"] = _response_format(settings.text.format)
    return Translated(
        body=chat_body(body, request, _IGNORED, fields),
        adjusted=adjusted,
        new_parts=conversation.new_parts,
        thinking=HostedThinking(signed=conversation.signed_reasoning()),
    )


def _refuse_stateful_fields(body: dict[str, Any]) -> None:
    for name in _STATEFUL_FIELDS:
        if body.get(name):
            raise ClientError(f"`{name}` is not supported: {_STATELESS}.", param=name, code="unsupported_parameter")


def _implied_type(item: dict[str, Any]) -> str:
    """The API lets a message and a reference leave their `type` out."""
    return "item_reference" if item.keys() == {"id"} else "message"


def _conversation(request: schema.ResponsesRequest) -> ChatBuilder:
    conversation = ChatBuilder()
    if request.instructions:
        conversation.add_content("system", [text_part(request.instructions)])
    for item in request.items:
        _add_item(conversation, item)
    return conversation


def _add_item(conversation: ChatBuilder, item: schema.InputItem) -> None:
    match item:
        case schema.MessageItem():
            role = "system" if item.role == "developer" else item.role
            if role == "user":
                conversation.begin_user_turn()
            conversation.add_content(role, _parts(item.content))
        case schema.ReasoningItem():
            texts = [part.text for part in item.content or item.summary or ()]
            for text in texts:
                conversation.add_reasoning(text)
            if item.encrypted_content and (signed := signed_block(item.encrypted_content, "".join(texts))):
                conversation.add_signed_reasoning(signed)
        case schema.FunctionCall():
            conversation.add_tool_call(item.call_id, function_name(item.name, item.namespace), item.arguments or "{}")
        case schema.CustomToolCall():
            arguments = json_text({CUSTOM_ARGUMENT: item.input})
            conversation.add_tool_call(item.call_id, function_name(item.name, item.namespace), arguments)
        case schema.FunctionCallOutput():
            conversation.add_tool_result(item.call_id, _parts(item.output))
        case schema.AdditionalTools() | schema.ConfigurationUpdate():
            pass  # These change the request's tools and settings, and say nothing.


def _parts(content: str | list[schema.Content]) -> list[Part]:
    if isinstance(content, str):
        return [text_part(content)]
    return [_part(part) for part in content]


def _part(part: schema.Content) -> Part:
    match part:
        case schema.InputText():
            return text_part(part.text)
        case schema.Refusal():
            return text_part(part.refusal)
        case schema.InputImage():
            detail = part.detail if part.detail in ("low", "high") else None
            return {"type": "image_url", "image_url": without_nulls(url=part.image_url, detail=detail)}
        case schema.InputVideo():
            return {"type": "video_url", "video_url": {"url": part.video_url}}
        case schema.InputAudio():
            return {"type": "audio_url", "audio_url": {"url": part.audio_url}}
        case schema.InputFile():
            return {"type": "file", "file": without_nulls(file_data=part.file_data, filename=part.filename)}


def _response_format(wanted: schema.TextFormat) -> dict[str, Any] | None:
    if wanted.type == "text":
        return None
    if wanted.type == "json_object":
        return {"type": "json_object"}
    return json_schema_format(wanted.name, wanted.schema, description=wanted.description, strict=wanted.strict)
