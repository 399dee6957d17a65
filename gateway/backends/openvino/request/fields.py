"""The request fields that the engine honours, with their types and ranges. Any other field is ignored."""

from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta, Struct

from gateway.backends.openvino.request.support import asks_for_logprobs
from gateway.errors import ClientError

MAX_CHOICES = 128

Schema = dict[str, Any]  # The dict holds a JSON Schema.
PromptSource = str | list[int]  # A prompt is given as text or as token ids.

_Count = Annotated[int, Meta(ge=0, lt=2**31)]
_Penalty = Annotated[float, Meta(ge=-2, le=2)]
_StopString = Annotated[str, Meta(max_length=1000)]


class FunctionDefinition(Struct):
    name: Annotated[str, Meta(pattern=r'^[^\s<>"\\]+\Z')]  # The name is written into tags and JSON without escapes.
    parameters: Schema | None = None
    strict: bool | None = None


class ToolDefinition(Struct):
    type: Literal["function"]
    function: FunctionDefinition


class NamedSchema(Struct):
    schema: Schema


class ResponseFormat(Struct):
    type: Literal["text", "json_object", "json_schema"]
    json_schema: NamedSchema | None = None


class StructuredOutputs(Struct, forbid_unknown_fields=True):
    json: Schema | None = None
    regex: str | None = None
    choice: Annotated[list[str], Meta(min_length=1)] | None = None
    grammar: str | None = None


class RequestFields(Struct):
    # A text completion's `prompt` may give one prompt or several. In chat, the list is empty.
    prompts: list[PromptSource] = []
    n: Annotated[int, Meta(ge=1)] = 1
    max_tokens: Annotated[int, Meta(ge=1, lt=2**31)] | None = None
    min_tokens: _Count = 0
    ignore_eos: bool = False
    stop: Annotated[list[_StopString], Meta(max_length=64)] = []
    stop_token_ids: list[_Count] = []
    include_stop_str_in_output: bool = False
    temperature: Annotated[float, Meta(ge=0, le=100)] | None = None
    top_p: Annotated[float, Meta(ge=0, le=1)] | None = None
    top_k: Annotated[int, Meta(ge=-1, lt=2**31)] | None = None
    min_p: Annotated[float, Meta(ge=0, lt=1)] | None = None
    presence_penalty: _Penalty | None = None
    frequency_penalty: _Penalty | None = None
    repetition_penalty: Annotated[float, Meta(ge=0.01, le=100)] | None = None
    seed: int | None = None
    logprobs: bool = False
    echo: bool = False
    return_token_ids: bool = False
    skip_special_tokens: bool = True
    add_generation_prompt: bool = True
    continue_final_message: bool = False
    chat_template_kwargs: dict[str, Any] = {}
    tools: list[dict[str, Any]] = []  # Tools are kept whole, because the chat template prints them.
    tool_choice: Literal["none", "auto", "required"] | ToolDefinition = "auto"
    parallel_tool_calls: bool = True
    response_format: ResponseFormat | None = None
    structured_outputs: StructuredOutputs | None = None

    @property
    def functions(self) -> list[FunctionDefinition]:
        """The functions that the model may call."""
        if self.tool_choice == "none":
            return []
        return [msgspec.convert(tool, ToolDefinition).function for tool in self.tools]

    @property
    def choices(self) -> int:
        """How many sequences the request generates."""
        return self.n * max(1, len(self.prompts))

    @property
    def reserved_tokens(self) -> int:
        """How much of the context the prompt must leave for the answer."""
        if self.max_tokens is not None:
            return self.max_tokens
        return max(1, self.min_tokens)


def parse_fields(body: dict[str, Any], *, is_chat: bool) -> RequestFields:
    given = _in_one_spelling(body)
    if is_chat:
        given["prompts"] = []
    else:
        given["prompts"] = _prompts(body.get("prompt"))
        given["logprobs"] = asks_for_logprobs(body)
        given["tools"] = []

    fields: RequestFields = convert(given, RequestFields)
    convert(fields.tools, list[ToolDefinition], root="tools")
    fields.stop = [stop for stop in fields.stop if stop]
    if fields.choices > MAX_CHOICES:
        raise ClientError(f"`n` times the number of prompts may be at most {MAX_CHOICES}.", param="n")
    if fields.max_tokens is not None and fields.min_tokens > fields.max_tokens:
        raise ClientError("`min_tokens` may not exceed `max_tokens`.", param="min_tokens")
    return fields


def _in_one_spelling(body: dict[str, Any]) -> dict[str, Any]:
    """A copy without nulls, in which each setting has the name and the shape that `RequestFields` gives it."""
    given = {name: value for name, value in body.items() if value is not None}
    if "max_completion_tokens" in given:
        given["max_tokens"] = given["max_completion_tokens"]
    if isinstance(given.get("stop"), str):
        given["stop"] = [given["stop"]]

    guided = {}  # These fields come under vLLM's older names, such as `guided_json`.
    for kind in StructuredOutputs.__struct_fields__:
        if f"guided_{kind}" in given:
            guided[kind] = given[f"guided_{kind}"]
    if guided:
        given.setdefault("structured_outputs", guided)
    return given


def convert(value: Any, shape: Any, root: str = "") -> Any:
    """`root` is the name of the field that holds `value`, for the error."""
    try:
        return msgspec.convert(value, shape, strict=False)
    except msgspec.ValidationError as error:
        reason, _, path = str(error).rpartition(" - at `$")
        param = (root + path.rstrip("`")).lstrip(".")
        raise ClientError(f"`{param}` is not valid: {reason}.", param=param) from None


def _prompts(prompt: Any) -> list[PromptSource]:
    if _is_prompt(prompt):
        return [prompt]
    if isinstance(prompt, list) and prompt and all(map(_is_prompt, prompt)):
        return prompt
    raise ClientError("`prompt` must be text or token ids, or a list of those, and not empty.", param="prompt")


def _is_prompt(value: Any) -> bool:
    if not value:
        return False
    if isinstance(value, list):
        return all(type(item) is int and item >= 0 for item in value)
    return isinstance(value, str)
