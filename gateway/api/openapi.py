"""The OpenAPI document. FastAPI never sees the inference routes, so they are described here."""

from typing import Annotated, Any

import msgspec
from fastapi import FastAPI
from fastapi.openapi.utils import get_openapi
from msgspec import Meta, Struct

from gateway.api.formats.messages_schema import MessagesRequest
from gateway.api.formats.responses_schema import ResponsesRequest

_Model = Annotated[str, Meta(description="`MODEL`, an alias, `MODEL:VARIANT` or a checkpoint, then maybe `@BACKEND`.")]
_Count = Annotated[int, Meta(ge=0, lt=2**31)]
_Positive = Annotated[int, Meta(ge=1)]
_Prompt = str | Annotated[list[Any], Meta(min_length=1)]


class StreamOptions(Struct):
    include_usage: bool | None = None


class _Generation(Struct, kw_only=True):
    model: _Model
    max_tokens: _Count | None = None
    n: _Count | None = None
    stream: bool | None = None
    stream_options: StreamOptions | None = None
    temperature: float | None = None
    top_p: float | None = None
    seed: int | None = None
    stop: str | list[str] | None = None


class ChatMessage(Struct):
    role: Annotated[str, Meta(examples=["system", "user", "assistant", "tool"])]
    content: Annotated[
        str | list[dict[str, Any]] | None, Meta(description="Text, or parts: `text`, `image_url`, `video_url`, ...")
    ] = None
    reasoning: str | None = None
    tool_calls: list[dict[str, Any]] | None = None
    tool_call_id: str | None = None


class ChatRequest(_Generation, kw_only=True):
    """Any other field goes to the engine unchanged."""

    messages: Annotated[list[ChatMessage], Meta(min_length=1)]
    max_completion_tokens: _Count | None = None
    tools: list[dict[str, Any]] | None = None
    tool_choice: str | dict[str, Any] | None = None
    response_format: dict[str, Any] | None = None
    chat_template_kwargs: Annotated[dict[str, Any] | None, Meta(examples=[{"enable_thinking": False}])] = None


class CompletionRequest(_Generation, kw_only=True):
    """Any other field goes to the engine unchanged."""

    prompt: _Prompt


class EmbeddingRequest(Struct):
    """Any other field goes to the engine unchanged."""

    model: _Model
    input: _Prompt | None = None
    messages: Annotated[list[ChatMessage] | None, Meta(description="vLLM takes these in place of `input`.")] = None
    encoding_format: Annotated[str | None, Meta(examples=["float", "base64"])] = None
    dimensions: _Positive | None = None


class RerankRequest(Struct):
    """Any other field goes to the engine unchanged."""

    model: _Model
    query: Annotated[str, Meta(min_length=1)]
    documents: Annotated[list[str | dict[str, Any]], Meta(min_length=1)]
    top_n: _Positive | None = None
    return_documents: bool | None = None


class TokenizeRequest(Struct):
    """It has `prompt` or `messages`. Any other field goes to the engine unchanged."""

    model: _Model
    prompt: str | None = None
    messages: list[ChatMessage] | None = None
    add_special_tokens: Annotated[bool | None, Meta(description="By default, true for a `prompt`.")] = None


_HELLO = {"messages": [{"role": "user", "content": "Hello"}], "max_tokens": 32}
_OPERATIONS: dict[str, tuple[str, type[Struct], dict[str, Any]]] = {
    "/v1/chat/completions": ("OpenAI chat", ChatRequest, _HELLO),
    "/v1/completions": ("OpenAI text completion", CompletionRequest, {"prompt": "Once upon", "max_tokens": 32}),
    "/v1/embeddings": ("OpenAI embeddings", EmbeddingRequest, {"input": "Hello"}),
    "/v1/rerank": ("Rank documents by relevance", RerankRequest, {"query": "A pet", "documents": ["A car", "A cat"]}),
    "/tokenize": ("Tokenize a prompt or a chat", TokenizeRequest, {"prompt": "Hello"}),
    "/v1/responses": ("OpenAI Responses, stateless", ResponsesRequest, {"input": "Hello", "max_output_tokens": 32}),
    "/v1/messages": ("Anthropic Messages", MessagesRequest, _HELLO),
    "/v1/messages/count_tokens": ("Estimate a prompt's tokens", MessagesRequest, _HELLO),
}
_ROUTING_HEADERS = {
    "x-paceline-priority": {"type": "string", "enum": ["high", "normal", "low"]},
    "x-paceline-ttft-ms": {"type": "number", "exclusiveMinimum": 0, "description": "Deadline for generation to start."},
    "x-paceline-min-quality": {
        "type": "number",
        "minimum": 0,
        "description": "Lowest quality to accept; 1 is no loss.",
    },
}
_OBJECT = {"application/json": {"schema": {"type": "object"}}}
_ERRORS = {status: {"description": "An error in the API's own shape", "content": _OBJECT} for status in ("4XX", "5XX")}


def describe(app: FastAPI) -> dict[str, Any]:
    document = get_openapi(title=app.title, version=app.version, routes=app.routes)
    references, schemas = msgspec.json.schema_components(
        [shape for _, shape, _ in _OPERATIONS.values()], ref_template="#/components/schemas/{name}"
    )
    inference = {path: _path(path, reference) for path, reference in zip(_OPERATIONS, references, strict=True)}
    document["paths"] = inference | document["paths"]
    document["components"] = {"schemas": schemas, "securitySchemes": {"key": {"type": "http", "scheme": "bearer"}}}
    for path, methods in document["paths"].items():
        if not path.startswith("/health/"):
            for operation in methods.values():
                operation["security"] = [{"key": []}, {}]
                operation["responses"] = {"200": operation["responses"]["200"], **_ERRORS}
    return document


def _path(path: str, reference: dict[str, Any]) -> dict[str, Any]:
    summary, _, example = _OPERATIONS[path]
    body = {"schema": reference, "example": {"model": "smollm2", **example}}
    reply = {"description": "The reply, as events if it is streamed", "content": _OBJECT | {"text/event-stream": {}}}
    operation = {
        "tags": ["inference"],
        "summary": summary,
        "operationId": path.removeprefix("/v1").lstrip("/").replace("/", "_"),
        "parameters": [{"name": name, "in": "header", "schema": schema} for name, schema in _ROUTING_HEADERS.items()],
        "requestBody": {"required": True, "content": {"application/json": body}},
        "responses": {"200": reply},
    }
    return {"post": operation}
