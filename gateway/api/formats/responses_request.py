"""OpenAI's Responses request, and its chat equivalent."""

from collections.abc import Iterable, Iterator
from typing import Annotated, Any, Literal, NamedTuple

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
    without_nulls,
)
from gateway.errors import ClientError

_NEED_STATE = ("previous_response_id", "conversation", "prompt", "background")
# Fields that steer OpenAI's own service, and mean nothing to an engine.
_IGNORED = (
    *_NEED_STATE,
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
_TEXT_INPUT = {"type": "object", "properties": {"input": {"type": "string"}}, "required": ["input"]}


class InputText(Struct, tag="input_text"):
    text: str


class OutputText(InputText, tag="output_text"):
    pass


class Refusal(Struct, tag="refusal"):
    refusal: str


class InputImage(Struct, tag="input_image"):
    image_url: str
    detail: str | None = None


class InputVideo(Struct, tag="input_video"):
    video_url: str


class InputFile(Struct, tag="input_file"):
    file_data: str
    filename: str | None = None


_Content = InputText | OutputText | Refusal | InputImage | InputVideo | InputFile


class FunctionTool(Struct, tag="function"):
    name: str
    description: str | None = None
    parameters: dict[str, Any] | None = None
    strict: bool | None = None


class Grammar(Struct):
    syntax: str = ""
    definition: str = ""


class CustomTool(Struct, tag="custom"):
    """The model sees a function of one string."""

    name: str
    description: str | None = None
    format: Grammar | None = None


class NamespaceTool(Struct, tag="namespace"):
    name: str
    tools: list[FunctionTool | CustomTool]


_Tool = FunctionTool | CustomTool | NamespaceTool


class MessageItem(Struct, tag="message"):
    """`type` may be left out."""

    role: Literal["user", "assistant", "system", "developer"]
    content: str | list[_Content]


class ReasoningText(Struct):
    text: str


class ReasoningItem(Struct, tag="reasoning"):
    content: list[ReasoningText] | None = None
    summary: list[ReasoningText] | None = None


class FunctionCall(Struct, tag="function_call"):
    call_id: str
    name: str
    arguments: str
    namespace: str | None = None


class CustomToolCall(Struct, tag="custom_tool_call"):
    call_id: str
    name: str
    input: str
    namespace: str | None = None


class FunctionCallOutput(Struct, tag="function_call_output"):
    call_id: str
    output: str | list[_Content]


class CustomToolCallOutput(FunctionCallOutput, tag="custom_tool_call_output"):
    pass


class AdditionalTools(Struct, tag="additional_tools"):
    tools: list[_Tool]


_Item = (
    MessageItem
    | ReasoningItem
    | FunctionCall
    | CustomToolCall
    | FunctionCallOutput
    | CustomToolCallOutput
    | AdditionalTools
)


class NamedChoice(Struct):
    type: Literal["function", "custom"]
    name: str
    namespace: str | None = None


class ToolChoiceObject(Struct):
    """One tool by its `name`, or `allowed_tools` with a `mode`."""

    type: Literal["function", "custom", "allowed_tools"]
    name: str = ""
    namespace: str | None = None
    mode: Literal["auto", "required"] = "auto"
    tools: list[NamedChoice] = []


class Reasoning(Struct):
    effort: Annotated[str | None, Meta(description="`none` turns thinking off; any other value turns it on.")] = None
    summary: Annotated[str | None, Meta(description="If set, the reasoning comes whole, as the summary.")] = None


class TextFormat(Struct):
    type: Literal["text", "json_object", "json_schema"]
    name: str = "output"
    schema: dict[str, Any] = {}
    description: str | None = None
    strict: bool | None = None


class TextOptions(Struct):
    format: TextFormat | None = None


class ResponsesRequest(Struct):
    """Stateless. Fields that the Responses API does not define go to the engine unchanged."""

    model: str
    input: str | list[_Item] = []
    instructions: str | None = None
    max_output_tokens: Annotated[int, Meta(ge=0, lt=2**31)] | None = None
    stream: bool | None = None
    temperature: float | None = None
    top_p: float | None = None
    tools: list[_Tool] | None = None
    tool_choice: Literal["auto", "required", "none"] | ToolChoiceObject | None = None
    parallel_tool_calls: bool | None = None
    reasoning: Reasoning | None = None
    text: TextOptions | None = None
    metadata: dict[str, Any] | None = None


class OfferedTool(NamedTuple):
    tool: FunctionTool | CustomTool
    namespace: str | None


def read_request(body: dict[str, Any]) -> ResponsesRequest:
    for name in _NEED_STATE:
        if body.get(name):
            raise ClientError(f"`{name}` is not supported: {_STATELESS}.", param=name, code="unsupported_parameter")
    for tool in _objects(body.get("tools")):
        if isinstance(kind := tool.get("type"), str) and kind not in ("function", "custom", "namespace"):
            message = f"The tool type `{kind[:80]}` is not supported: the gateway has no hosted or built-in tools."
            raise ClientError(f"{message} Send function or custom tools only.", param="tools", code="unsupported_value")
    for item in _objects(body.get("input")):
        if item.setdefault("type", "item_reference" if set(item) == {"id"} else "message") == "item_reference":
            raise ClientError(f"An `item_reference` is not supported: {_STATELESS}.", param="input")
    return validate(body, ResponsesRequest)


def offered_tools(request: ResponsesRequest) -> dict[str, OfferedTool]:
    """By the name that the model sees."""
    added = [tool for item in request.input if isinstance(item, AdditionalTools) for tool in item.tools]
    return {_flat_name(one.tool.name, one.namespace): one for one in _flatten([*(request.tools or ()), *added])}


def to_chat(body: dict[str, Any], request: ResponsesRequest, tools: dict[str, OfferedTool]) -> dict[str, Any]:
    choice: Any = request.tool_choice
    if isinstance(choice, ToolChoiceObject):
        named = choice.tools if choice.type == "allowed_tools" else [choice]
        names = [_flat_name(one.name, one.namespace) for one in named]
        if not tools.keys() >= set(names):
            raise ClientError("`tool_choice` names a tool that is not in `tools`.", param="tool_choice")
        if choice.type == "allowed_tools":
            tools, choice = {name: tools[name] for name in names}, choice.mode
        else:
            choice = function(names[0])
    fields = {
        "model": request.model,
        "messages": _messages(request),
        "max_tokens": request.max_output_tokens,
        "stream": request.stream,
        "temperature": request.temperature,
        "top_p": request.top_p,
        "tools": [_tool(name, offered.tool) for name, offered in tools.items()],
        "tool_choice": choice,
        "parallel_tool_calls": request.parallel_tool_calls,
        "reasoning_effort": request.reasoning and request.reasoning.effort,
        "response_format": _response_format(request.text.format if request.text else None),
    }
    return chat_body(body, request, _IGNORED, fields)


def _objects(value: Any) -> list[dict[str, Any]]:
    return [one for one in value if isinstance(one, dict)] if isinstance(value, list) else []


def _flatten(tools: Iterable[_Tool], namespace: str | None = None) -> Iterator[OfferedTool]:
    for tool in tools:
        if isinstance(tool, NamespaceTool):
            yield from _flatten(tool.tools, tool.name)
        else:
            yield OfferedTool(tool, namespace)


def _flat_name(name: str, namespace: str | None) -> str:
    return f"{namespace.rstrip('_')}__{name}" if namespace else name


def _tool(name: str, tool: FunctionTool | CustomTool) -> dict[str, Any]:
    if isinstance(tool, FunctionTool):
        return function(name, description=tool.description, parameters=tool.parameters, strict=tool.strict)
    description = tool.description or ""
    if tool.format and tool.format.definition:
        description += f"\n\n`input` must follow this {tool.format.syntax} grammar:\n{tool.format.definition}"
    return function(name, description=description, parameters=_TEXT_INPUT)


def _messages(request: ResponsesRequest) -> list[dict[str, Any]]:
    conversation = Conversation()
    conversation.say("system", _parts(request.instructions or []))
    for item in [MessageItem("user", request.input)] if isinstance(request.input, str) else request.input:
        match item:
            case MessageItem():
                conversation.say("system" if item.role == "developer" else item.role, _parts(item.content))
            case ReasoningItem():
                for part in item.content or item.summary or ():
                    conversation.think(part.text)
            case FunctionCall():
                conversation.call(item.call_id, _flat_name(item.name, item.namespace), item.arguments or "{}")
            case CustomToolCall():
                arguments = msgspec.json.encode({"input": item.input}).decode()
                conversation.call(item.call_id, _flat_name(item.name, item.namespace), arguments)
            case FunctionCallOutput():
                conversation.result(item.call_id, _parts(item.output))
    if messages := conversation.messages():
        return messages
    raise ClientError("`input` must be a string, or a list of at least one message.", param="input")


def _parts(content: str | list[_Content]) -> list[Part]:
    return [text_part(content)] if isinstance(content, str) else [_part(part) for part in content]


def _part(part: _Content) -> Part:
    match part:
        case InputText():
            return text_part(part.text)
        case Refusal():
            return text_part(part.refusal)
        case InputImage():
            detail = part.detail if part.detail in ("low", "high") else None
            return {"type": "image_url", "image_url": without_nulls(url=part.image_url, detail=detail)}
        case InputVideo():
            return {"type": "video_url", "video_url": {"url": part.video_url}}
        case InputFile():
            return {"type": "file", "file": without_nulls(file_data=part.file_data, filename=part.filename)}


def _response_format(wanted: TextFormat | None) -> dict[str, Any] | None:
    if wanted is None or wanted.type == "text":
        return None
    if wanted.type == "json_object":
        return {"type": "json_object"}
    return json_schema_format(wanted.name, wanted.schema, description=wanted.description, strict=wanted.strict)
