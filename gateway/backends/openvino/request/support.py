"""What the engine cannot do, and so must refuse."""

from collections.abc import Mapping
from typing import Any

from gateway.wire.endpoints import ENDPOINTS, Endpoint

# Fields of OpenAI's and vLLM's APIs that would change the answer, each with the values that ask for nothing.
_UNSUPPORTED: dict[str, tuple[Any, ...]] = {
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
_UNSUPPORTED_BY_ENDPOINT: dict[Endpoint, dict[str, tuple[Any, ...]]] = {
    "chat/completions": _UNSUPPORTED,
    "completions": _UNSUPPORTED,
    "embeddings": {
        "messages": (),
        "truncate_prompt_tokens": (),
        "add_special_tokens": (True,),
        "embed_dtype": ("float32",),
        "normalize": (),
    },
    "rerank": {"truncate_prompt_tokens": (), "max_tokens_per_doc": (), "instruction": (), "instruct": ()},
    "tokenize": {"chat_template": (), "return_token_strs": (False,)},
}


def objection(endpoint: Endpoint, body: Mapping[str, Any], *, batches: bool) -> str | None:
    """Why the engine cannot honour a request, as in "does not support `suffix`"."""
    for name, neutral_values in _UNSUPPORTED_BY_ENDPOINT[endpoint].items():
        value = body.get(name)
        if value is not None and value not in neutral_values:
            return f"does not support `{name}`"
    if not ENDPOINTS[endpoint].generates:
        return None

    is_chat = ENDPOINTS[endpoint].is_chat
    adds_special_tokens = not is_chat  # In chat, the template writes the special tokens.
    if body.get("add_special_tokens") not in (None, adds_special_tokens):
        return "supports `add_special_tokens` only as true in text completions and false in chat"

    logprobs = body.get("logprobs")
    if body.get("echo") and (is_chat or logprobs is not None):
        return "supports `echo` only in text completions without `logprobs`"
    if asks_for_logprobs(body):
        if not batches:
            return "does not support `logprobs` without batching"
        if not is_chat and logprobs != 0:
            return "gives the log-probability of the chosen token only, so `logprobs` must be 0"
    return None


def asks_for_logprobs(body: Mapping[str, Any]) -> bool:
    """In a text completion `logprobs` counts the alternatives, so 0 still asks for the chosen token's."""
    logprobs = body.get("logprobs")
    return logprobs is not None and logprobs is not False
