"""Whether a reply has nothing in it. A broken engine may give such replies at once, under a 200."""

import re

from gateway.wire.request import Request

_EXPLAINS_NO_TEXT = frozenset({"content_filter", "function_call"})
# A reply that is not generated has a result if it matches its endpoint's pattern.
_RESULTS = {
    "embeddings": re.compile(rb'"embedding"\s*:\s*(?:\[\s*[^\s\]]|"[^"])'),
    "rerank": re.compile(rb'"relevance_score"'),
}


def lacks_results(request: Request, reply: bytes) -> bool:
    pattern = _RESULTS.get(request.endpoint)
    return pattern is not None and not pattern.search(reply)


def should_have_text(request: Request, finish_reason: str) -> bool:
    """A single token may be one that is never shown."""
    asks_for_none = request.max_tokens in (0, 1) or "audio" in request.body
    return not asks_for_none and finish_reason not in _EXPLAINS_NO_TEXT
