"""Tokenize: the request and the reply are vLLM's, whatever the engine."""

from typing import Any

import msgspec
from msgspec import Struct

from gateway.errors import BackendError, ClientError, Unfit
from gateway.wire.json_text import MALFORMED


class _Tokenized(Struct):
    tokens: list[int]
    max_model_len: int | None = None
    token_strs: list[str] | None = None


def check_tokenize_request(body: dict[str, Any]) -> None:
    """Engines differ on whether they add special tokens unasked, so `body` is made to say it."""
    is_chat = body.get("messages") is not None
    if is_chat and body.get("prompt") is not None:
        raise ClientError("Send `prompt` or `messages`, but not both.", param="prompt")
    if not is_chat and not isinstance(body.get("prompt"), str):
        raise ClientError("`prompt` must be a string, unless `messages` is sent in its place.", param="prompt")
    body.pop("prompt" if is_chat else "messages", None)
    if body.get("add_special_tokens") is None:
        body["add_special_tokens"] = not is_chat  # In a chat, the template writes them.
    elif not isinstance(body["add_special_tokens"], bool):
        raise ClientError("`add_special_tokens` must be true or false.", param="add_special_tokens")


def tokenize_reply(raw: bytes, body: dict[str, Any]) -> bytes:
    try:
        tokenized = msgspec.json.decode(raw, type=_Tokenized)
    except MALFORMED:
        raise BackendError("The backend's reply is not a list of token ids.") from None
    if not tokenized.tokens and ("messages" in body or body["prompt"].strip()):
        # llama-server answers like this when it is not spoken to in its own dialect.
        raise Unfit("The backend found no tokens in the text: is its `kind` right?")
    reply = {"count": len(tokenized.tokens), "tokens": tokenized.tokens, "max_model_len": tokenized.max_model_len}
    if tokenized.token_strs is not None:
        return msgspec.json.encode(reply | {"token_strs": tokenized.token_strs})
    return msgspec.json.encode(reply)
