"""Leaves out the pictures and files in a conversation's history that one target cannot take."""

import re
from collections.abc import Collection

from gateway.errors import ClientError, ContextExceeded, MediaUnsupported
from gateway.wire.history import Part, parts_of, with_notes
from gateway.wire.request import MEDIA_PARTS, Request

# The kinds of part that can be left out, and the words in which an engine's refusal names each.
_NAMED_BY = {
    "image": re.compile(r"\bimage", re.IGNORECASE),
    "video": re.compile(r"\bvideo", re.IGNORECASE),
    "audio": re.compile(r"\baudio", re.IGNORECASE),
    "file": re.compile(r"\b(file|pdf|document)\b", re.IGNORECASE),
}
_UNKNOWN_TYPE = "content[].type"  # llama-server does not say which part it means, but it knows pictures.
_AT_MOST = re.compile(r"at most (\d{1,6}) (image|video|audio)", re.IGNORECASE)  # vLLM limits the media in a prompt.


def of_kinds(request: Request, kinds: Collection[str]) -> list[Part]:
    return [part for part in request.old_parts if _kind_of(part) in kinds]


def refused_by(refusal: ClientError, request: Request) -> list[Part]:
    """The old parts without which the engine may take the request."""
    if isinstance(refusal, ContextExceeded):
        return []
    named = [kind for kind, words in _NAMED_BY.items() if words.search(refusal.message)]
    if isinstance(refusal, MediaUnsupported):
        if len(set(request.media)) < 2:
            return []  # Routing learns from a refusal of one kind, and first looks for a target that takes it.
        return of_kinds(request, named) or of_kinds(request, request.media)
    if limit := _AT_MOST.search(refusal.message):
        kind = limit[2].lower()
        excess = sum(_kind_of(part) == kind for part in parts_of(request.body["messages"])) - int(limit[1])
        return of_kinds(request, [kind])[: max(0, excess)]
    return of_kinds(request, _NAMED_BY.keys() - {"image"} if _UNKNOWN_TYPE in refusal.message else named)


def messages_without(request: Request, parts: list[Part]) -> list[Part]:
    return with_notes(request.body["messages"], parts, _kind_of)


def _kind_of(part: Part) -> str:
    name = str(part.get("type"))
    return MEDIA_PARTS.get(name, name)
