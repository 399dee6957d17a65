"""Translates a request to OpenAI's Responses API into a chat request."""

from typing import Any

from gateway.api.formats import responses_schema as schema
from gateway.api.formats.chat_request import (
    MAX_QUOTED_CHARS,
    Conversation,
    Part,
    chat_body,
    json_schema_format,
    text_part,
    validate,
    without_nulls,
)
from gateway.api.formats.responses_tools import CUSTOM_ARGUMENT, OfferedTool, function_name, tool_fields
from gateway.errors import ClientError
from gateway.wire.json_text import json_text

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
_TOOL_TYPES = ("function", "custom", "namespace")
_STATELESS = "the gateway stores nothing, so send the whole conversation in `input`, with `store: false`"


def read_request(body: dict[str, Any]) -> schema.ResponsesRequest:
    """Features that the gateway lacks are refused first, with better advice than validation would give."""
    _refuse_stateful_fields(body)
    _refuse_hosted_tools(body)
    for item in _objects_in(body.get("input")):
        item.setdefault("type", _implied_type(item))
        if item["type"] == "item_reference":
            raise ClientError(f"An `item_reference` is not supported: {_STATELESS}.", param="input")
    return validate(body, schema.ResponsesRequest)


def to_chat(body: dict[str, Any], request: schema.ResponsesRequest, tools: dict[str, OfferedTool]) -> dict[str, Any]:
    fields = {
        "model": request.model,
        **tool_fields(request, tools),
        "parallel_tool_calls": request.parallel_tool_calls,
        "messages": _messages(request),
        "max_tokens": request.max_output_tokens,
        "stream": request.stream,
        "temperature": request.temperature,
        "top_p": request.top_p,
    }
    if request.reasoning:
        fields["reasoning_effort"] = request.reasoning.effort
    if request.text and request.text.format:
        fields["response_format"] = _response_format(request.text.format)
    return chat_body(body, request, _IGNORED, fields)


def _refuse_stateful_fields(body: dict[str, Any]) -> None:
    for name in _STATEFUL_FIELDS:
        if body.get(name):
            raise ClientError(f"`{name}` is not supported: {_STATELESS}.", param=name, code="unsupported_parameter")


def _refuse_hosted_tools(body: dict[str, Any]) -> None:
    for tool in _objects_in(body.get("tools")):
        kind = tool.get("type")
        if isinstance(kind, str) and kind not in _TOOL_TYPES:
            message = (
                f"The tool type `{kind[:MAX_QUOTED_CHARS]}` is not supported: the gateway has no hosted or built-in "
                "tools. Send function or custom tools only."
            )
            raise ClientError(message, param="tools", code="unsupported_value")


def _implied_type(item: dict[str, Any]) -> str:
    """The API lets a message and a reference leave their `type` out."""
    return "item_reference" if item.keys() == {"id"} else "message"


def _objects_in(value: Any) -> list[dict[str, Any]]:
    """The objects in a list that has not been validated yet."""
    if not isinstance(value, list):
        return []
    return [item for item in value if isinstance(item, dict)]


def _messages(request: schema.ResponsesRequest) -> list[dict[str, Any]]:
    conversation = Conversation()
    if request.instructions:
        conversation.add_content("system", [text_part(request.instructions)])
    if isinstance(request.input, str):
        conversation.add_content("user", [text_part(request.input)])
    else:
        for item in request.input:
            _add_item(conversation, item)
    messages = conversation.messages()
    if not messages:
        raise ClientError("`input` must be a string, or a list of at least one message.", param="input")
    return messages


def _add_item(conversation: Conversation, item: schema.InputItem) -> None:
    match item:
        case schema.MessageItem():
            role = "system" if item.role == "developer" else item.role
            conversation.add_content(role, _parts(item.content))
        case schema.ReasoningItem():
            for part in item.content or item.summary or ():
                conversation.add_reasoning(part.text)
        case schema.FunctionCall():
            conversation.add_tool_call(item.call_id, function_name(item.name, item.namespace), item.arguments or "{}")
        case schema.CustomToolCall():
            arguments = json_text({CUSTOM_ARGUMENT: item.input})
            conversation.add_tool_call(item.call_id, function_name(item.name, item.namespace), arguments)
        case schema.FunctionCallOutput():
            conversation.add_tool_result(item.call_id, _parts(item.output))
        case schema.AdditionalTools():
            pass  # `offered_tools` reads these.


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
        case schema.InputFile():
            return {"type": "file", "file": without_nulls(file_data=part.file_data, filename=part.filename)}


def _response_format(wanted: schema.TextFormat) -> dict[str, Any] | None:
    if wanted.type == "text":
        return None
    if wanted.type == "json_object":
        return {"type": "json_object"}
    return json_schema_format(wanted.name, wanted.schema, description=wanted.description, strict=wanted.strict)
