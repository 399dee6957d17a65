"""Rerank: the request that engines get, and the one reply that clients see, whichever shape the engine gave it."""

import uuid
from typing import Annotated, Any

import msgspec
from msgspec import Meta, Struct

from gateway.errors import BackendError, ClientError
from gateway.wire.json_text import MALFORMED

_NOT_A_RANKING = "The backend's reply is not a ranking of the documents."
_Count = Annotated[int, Meta(ge=0, lt=2**40)]


class _Tokens(Struct):
    prompt_tokens: _Count | None = None
    total_tokens: _Count | None = None


class _Result(Struct):
    index: _Count
    relevance_score: float | None = None
    # These two fields are SGLang's.
    score: float | None = None
    meta_info: _Tokens | None = None


class _Ranking(Struct):
    results: list[_Result]
    id: str | None = None
    usage: _Tokens | None = None


_decode = msgspec.json.Decoder(_Ranking | list[_Result]).decode


def read_rerank_request(body: dict[str, Any]) -> list[str]:
    """Checks the request and returns its texts. In `body`, a document written as `{"text": ...}` becomes its text."""
    query = body.get("query")
    if not query or not _is_text_or_parts(query):
        raise ClientError("`query` must be a string that is not empty.", param="query")
    documents = body.get("documents")
    if not isinstance(documents, list) or not documents:
        raise ClientError("`documents` must be a list of at least one string.", param="documents")
    documents = body["documents"] = [_unwrapped(document) for document in documents]
    for index, document in enumerate(documents):
        if not _is_text_or_parts(document):
            raise ClientError(f"`documents[{index}]` must be a string, or an object with `text`.", param="documents")

    top_n = body.get("top_n")
    if top_n is None:
        body.pop("top_n", None)
    elif type(top_n) is int and top_n >= 1:
        body["top_n"] = min(top_n, len(documents))
    else:
        raise ClientError("`top_n` must be a whole number of at least 1.", param="top_n")
    if not isinstance(body.get("return_documents"), bool | None):
        raise ClientError("`return_documents` must be true or false.", param="return_documents")
    return [text for text in (query, *documents) if isinstance(text, str)]


def rerank_reply(raw: bytes, body: dict[str, Any]) -> bytes:
    """An engine may ignore `top_n`, and answer in any order. Its scores are passed on as they are."""
    try:
        decoded = _decode(raw)
    except MALFORMED:
        raise BackendError(_NOT_A_RANKING) from None
    ranking = _Ranking(decoded) if isinstance(decoded, list) else decoded
    documents = body["documents"]
    scores = _scores(ranking, len(documents))

    results = []
    for index in sorted(scores, key=lambda index: (-scores[index], index))[: body.get("top_n")]:
        result: dict[str, Any] = {"index": index, "relevance_score": scores[index]}
        if body.get("return_documents"):
            document = documents[index]
            result["document"] = {"text": document} if isinstance(document, str) else document
        results.append(result)

    reply: dict[str, Any] = {
        "id": ranking.id or f"rerank-{uuid.uuid4().hex}",
        "model": body["model"],
        "results": results,
    }
    if tokens := _prompt_tokens(ranking, len(documents)):
        reply["usage"] = {"prompt_tokens": tokens, "total_tokens": tokens}
    return msgspec.json.encode(reply)


def _unwrapped(document: Any) -> Any:
    return document["text"] if isinstance(document, dict) and "text" in document else document


def _is_text_or_parts(value: Any) -> bool:
    """vLLM's rerankers of pictures take `{"content": [parts]}` in place of a text."""
    return isinstance(value, str) or (isinstance(value, dict) and isinstance(value.get("content"), list))


def _scores(ranking: _Ranking, document_count: int) -> dict[int, float]:
    scores: dict[int, float] = {}
    for result in ranking.results:
        score = result.score if result.relevance_score is None else result.relevance_score
        if score is None or result.index >= document_count or result.index in scores:
            raise BackendError(_NOT_A_RANKING)
        scores[result.index] = score
    if not scores:
        raise BackendError(_NOT_A_RANKING)
    return scores


def _prompt_tokens(ranking: _Ranking, document_count: int) -> int | None:
    if ranking.usage:
        return ranking.usage.prompt_tokens or ranking.usage.total_tokens
    counts = [result.meta_info.prompt_tokens or 0 for result in ranking.results if result.meta_info]
    return sum(counts) if len(counts) == document_count else None  # A part of the list would count too few.
