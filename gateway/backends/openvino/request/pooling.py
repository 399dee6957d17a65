"""The fields of an embedding or rerank request that the engine honours. Any other field is ignored."""

from typing import Annotated, Any, Literal

from msgspec import Meta, Struct

from gateway.backends.openvino.request.fields import convert
from gateway.errors import Unfit

MAX_TEXTS = 2048  # OpenAI's API takes this many in one request.


class EmbeddingFields(Struct):
    input: list[str]
    encoding_format: Literal["float", "base64"] = "float"
    dimensions: Annotated[int, Meta(ge=1, lt=2**31)] | None = None


class RerankFields(Struct):
    query: str
    documents: list[str]


def parse_embedding_fields(body: dict[str, Any]) -> EmbeddingFields:
    given = {name: value for name, value in body.items() if value is not None}
    if isinstance(given["input"], str):
        given["input"] = [given["input"]]
    # LangChain's client sends the token ids of OpenAI's own models, which would mean other words here.
    _require_texts(given["input"], "input", "token ids (in LangChain, set `check_embedding_ctx_length=False`)")
    fields: EmbeddingFields = convert(given, EmbeddingFields)
    return fields


def parse_rerank_fields(body: dict[str, Any]) -> RerankFields:
    _require_texts([body["query"]], "query", "parts")
    _require_texts(body["documents"], "documents", "parts")
    return RerankFields(body["query"], body["documents"])


def _require_texts(texts: list[Any], param: str, alternative: str) -> None:
    if not all(isinstance(text, str) for text in texts):
        raise Unfit(f"The engine takes `{param}` as text, not as {alternative}.", param=param)
    if len(texts) > MAX_TEXTS:
        raise Unfit(f"The engine takes at most {MAX_TEXTS} texts in one request.", param=param)
