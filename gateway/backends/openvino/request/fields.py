"""The request fields that the engine honours, and those it must refuse. Any other field is ignored."""

from collections.abc import Mapping
from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta, Struct

from gateway.errors import ClientError
from gateway.wire.endpoints import Endpoint

MAX_CHOICES = 128
Count = Annotated[int, Meta(ge=0, lt=2**31)]
Fraction = Annotated[float, Meta(ge=0, le=1)]
Penalty = Annotated[float, Meta(ge=-2, le=2)]
Stop = Annotated[str, Meta(max_length=1000)]
Schema = dict[str, Any]

# Fields of OpenAI's and vLLM's APIs that would change the answer, each with the values that ask for nothing.
UNSUPPORTED: dict[str, tuple[Any, ...]] = {
    "top_logprobs": (0,),
    "prompt_logprobs": (),
    "logit_bias": ({},),
    "allowed_token_ids": (),
    "bad_words": ([],),
    "best_of": (1,),
    "use_beam_search": (False,),
    "length_penalty": (1,),
    "suffix": ("",),
    "truncate_prompt_tokens": (),
    "thinking_token_budget": (),
    "chat_template": (),
    "documents": ([],),
    "mm_processor_kwargs": ({},),
    "media_io_kwargs": ({},),
    "prompt_embeds": (),
    "cache_salt": (),
    "functions": ([],),
    "function_call": ("none",),
    "modalities": (["text"],),
    "audio": (),
    "web_search_options": (),
}


class FunctionDefinition(Struct):
    name: Annotated[str, Meta(pattern=r'^[^\s<>"\\]+\Z')]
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
    prompt: Any = None  # `parse_fields` makes it a list of prompts, each text or token ids
    n: Annotated[int, Meta(ge=1)] = 1
    max_tokens: Annotated[int, Meta(ge=1, lt=2**31)] | None = None
    min_tokens: Count = 0
    ignore_eos: bool = False
    stop: Annotated[list[Stop], Meta(max_length=64)] = []
    stop_token_ids: list[Count] = []
    include_stop_str_in_output: bool = False
    temperature: Annotated[float, Meta(ge=0, le=100)] | None = None
    top_p: Fraction | None = None
    top_k: Annotated[int, Meta(ge=-1, lt=2**31)] | None = None
    min_p: Annotated[float, Meta(ge=0, lt=1)] | None = None
    presence_penalty: Penalty | None = None
    frequency_penalty: Penalty | None = None
    repetition_penalty: Annotated[float, Meta(ge=0.01, le=100)] | None = None
    seed: int | None = None
    logprobs: bool = False
    echo: bool = False
    return_token_ids: bool = False
    skip_special_tokens: bool = True
    add_generation_prompt: bool = True
    continue_final_message: bool = False
    chat_template_kwargs: dict[str, Any] = {}
    tools: list[dict[str, Any]] = []  # kept whole, for the template
    tool_choice: Literal["none", "auto", "required"] | ToolDefinition = "auto"
    parallel_tool_calls: bool = True
    response_format: ResponseFormat | None = None
    structured_outputs: StructuredOutputs | None = None

    @property
    def functions(self) -> list[FunctionDefinition]:
        """Those that the model may call."""
        return (
            []
            if self.tool_choice == "none"
            else [msgspec.convert(tool, ToolDefinition).function for tool in self.tools]
        )

    @property
    def choices(self) -> int:
        return self.n * len(self.prompt or [None])


def objection(endpoint: Endpoint, body: Mapping[str, Any], batches: bool) -> str | None:
    if endpoint == "embeddings":
        return "does not support embeddings"
    for name, neutral in UNSUPPORTED.items():
        if body.get(name) is not None and body[name] not in neutral:
            return f"does not support `{name}`"
    if body.get("add_special_tokens") not in (None, endpoint == "completions"):
        return "supports `add_special_tokens` only as true in text completions and false in chat"
    logprobs = body.get("logprobs")
    if body.get("echo") and (endpoint != "completions" or logprobs is not None):
        return "supports `echo` only in text completions without `logprobs`"
    if logprobs is None or logprobs is False:
        return None
    if not batches:
        return "does not support `logprobs` without batching"
    if endpoint == "completions" and logprobs != 0:
        return "gives the log-probability of the chosen token only, so `logprobs` must be 0"
    return None


def parse_fields(body: dict[str, Any], chat: bool) -> RequestFields:
    given = {name: value for name, value in body.items() if value is not None}
    if "max_completion_tokens" in given:
        given["max_tokens"] = given["max_completion_tokens"]
    if isinstance(given.get("stop"), str):
        given["stop"] = [given["stop"]]
    if guided := {
        name: given[key] for name in StructuredOutputs.__struct_fields__ if (key := f"guided_{name}") in given
    }:
        given.setdefault("structured_outputs", guided)
    given["prompt"] = None if chat else _prompts(given.get("prompt"))
    if not chat:
        given |= {"logprobs": given.get("logprobs", False) is not False, "tools": []}
    fields: RequestFields = _convert(given, RequestFields, "")
    _convert(fields.tools, list[ToolDefinition], "tools")
    fields.stop = [stop for stop in fields.stop if stop]
    if fields.choices > MAX_CHOICES:
        raise ClientError(f"`n` times the number of prompts may be at most {MAX_CHOICES}.", param="n")
    if fields.max_tokens is not None and fields.min_tokens > fields.max_tokens:
        raise ClientError("`min_tokens` may not exceed `max_tokens`.", param="min_tokens")
    return fields


def _convert(value: Any, kind: Any, root: str) -> Any:
    try:
        return msgspec.convert(value, kind, strict=False)
    except msgspec.ValidationError as error:
        reason, _, path = str(error).rpartition(" - at `$")
        param = (root + path.rstrip("`")).lstrip(".")
        raise ClientError(f"`{param}` is not valid: {reason}.", param=param) from None


def _prompts(prompt: Any) -> list[str] | list[list[int]]:
    def is_ids(value: Any) -> bool:
        return isinstance(value, list) and all(type(item) is int and item >= 0 for item in value)

    prompts = [prompt] if isinstance(prompt, str) or is_ids(prompt) else prompt
    if not isinstance(prompts, list) or not all(item and (isinstance(item, str) or is_ids(item)) for item in prompts):
        raise ClientError("`prompt` must be text or token ids, or a list of those, and not empty.", param="prompt")
    return prompts
