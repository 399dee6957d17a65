"""Which of an engine's figures could be true. One that cannot is treated as if the engine had not given it."""

from dataclasses import replace

from gateway.wire.chunks import PromptDetails, Usage
from gateway.wire.gauges import Load
from gateway.wire.probe import Probe
from gateway.wire.request import Request

_MAX_REQUESTS = 20_000  # No engine has more open at once.
_MIN_CONTEXT_TOKENS = 16
_MAX_CONTEXT_TOKENS = 10**8
_MIN_CACHE_TOKENS = 256
_MAX_CACHE_TOKENS = 10**10
_MAX_CHARS_PER_TOKEN = 64
_MAX_BYTES_PER_CHAR = 4  # A token has at least one byte.
_MAX_TEMPLATE_TOKENS = 4096
_MAX_TOKENS_PER_MEDIA_PART = 500_000
_MAX_HIDDEN_TOKENS = 200_000  # A provider may keep this much reasoning out of its reply.
_SPECIAL_TOKENS = 16  # A reply may have this many tokens that are neither shown nor within its limit.


def credible_probe(probe: Probe) -> Probe:
    """Its models' contexts are left to `credible_context`."""
    load = _credible_load(probe.load) if probe.load else None
    return replace(probe, slots=_count(probe.slots, 1, _MAX_REQUESTS), load=load)


def credible_context(tokens: int | None) -> int | None:
    return _count(tokens, _MIN_CONTEXT_TOKENS, _MAX_CONTEXT_TOKENS)


def credible_usage(usage: Usage, request: Request, reply_bytes: float, chunks: int) -> Usage:
    """`chunks` of the reply held output. Tokens must fit in the bytes that carried them, and in `max_tokens`."""
    chars = len(request.text)
    most_in_text = max(request.size_bytes, _MAX_BYTES_PER_CHAR * chars) + _MAX_TEMPLATE_TOKENS
    most_in_prompt = most_in_text + len(request.media) * _MAX_TOKENS_PER_MEDIA_PART
    prompt_tokens = _count(usage.prompt_tokens, max(1, chars // _MAX_CHARS_PER_TOKEN), most_in_prompt)
    cached_tokens = _count(usage.cached_tokens, 0, prompt_tokens) if prompt_tokens else None

    most_in_reply = reply_bytes + (_count(usage.reasoning_tokens, 0, _MAX_HIDDEN_TOKENS) or 0)
    if request.max_tokens:
        most_in_reply = min(most_in_reply, request.max_tokens * replies_to(request))
    # Some engines split a token's text into several chunks, as when they parse a tool call.
    completion_tokens = _count(usage.completion_tokens, chunks / 4, most_in_reply + _SPECIAL_TOKENS)
    return Usage(prompt_tokens, completion_tokens, PromptDetails(cached_tokens))


def replies_to(request: Request) -> int:
    """An engine writes `n` replies to each prompt of a text completion. A list of numbers is one prompt."""
    prompts = request.body.get("prompt") if request.batched else None
    if isinstance(prompts, list) and not isinstance(prompts[0], int):
        return request.choices * len(prompts)
    return request.choices


def _credible_load(load: Load) -> Load | None:
    if _count(load.running, 0, _MAX_REQUESTS) is None:
        return None
    usage = load.cache_usage
    return replace(
        load,
        waiting=_count(load.waiting, 0, _MAX_REQUESTS),
        cache_usage=usage if isinstance(usage, int | float) and 0 <= usage <= 1 else None,
        cache_tokens=_count(load.cache_tokens, _MIN_CACHE_TOKENS, _MAX_CACHE_TOKENS),
    )


def _count(value: object, least: float, most: float) -> int | None:
    return value if type(value) is int and least <= value <= most else None
