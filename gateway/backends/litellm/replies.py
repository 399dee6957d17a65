"""Turns LiteLLM's reply objects into JSON, and uncovers the failures that it reports as a `stop`."""

from typing import Any

import msgspec

from gateway.errors import BackendError, EngineError
from gateway.wire.chunks import BROKEN_OFF


def encode_reply(reply: Any) -> bytes:
    document = reply.model_dump(mode="json", warnings=False)
    for choice in document.get("choices") or ():
        provider_fields = choice.get("provider_specific_fields") or {}
        _require_unbroken(provider_fields.get("native_finish_reason"))
    match document:
        case {"meta": {"tokens": {"input_tokens": tokens}}} | {"meta": {"billed_units": {"total_tokens": tokens}}}:
            document["usage"] = {"prompt_tokens": tokens}  # A ranking has its usage in Cohere's place.
    return msgspec.json.encode(document)


def encode_chunk(chunk: Any, stream: Any) -> bytes:
    """`stream` is LiteLLM's object that gave the chunk."""
    is_last = any(choice.finish_reason for choice in chunk.choices)
    if is_last:
        _require_finished(stream)
    document = chunk.model_dump(mode="json", warnings=False)
    if document.get("usage") and not is_last and not _has_output(document):
        document["choices"] = []  # LiteLLM hangs the usage on a choice that says nothing.
    return msgspec.json.encode(document)


def _has_output(document: dict[str, Any]) -> bool:
    return any(any(choice["delta"].values()) for choice in document["choices"])


def _require_finished(stream: Any) -> None:
    """LiteLLM closes a cut stream with a `stop` of its own."""
    reason = stream.received_finish_reason or stream.intermittent_finish_reason
    got_only_done = getattr(stream, "uses_openai_chat_stream", False) and not stream.received_any_finish_reason
    if not reason or got_only_done:
        raise BackendError("The provider's stream ended before the reply was finished.")
    _require_unbroken(reason)


def _require_unbroken(providers_reason: str | None) -> None:
    """LiteLLM reports any finish reason that it does not know as `stop`."""
    if providers_reason in BROKEN_OFF:
        raise EngineError("The provider broke off the generation.")
