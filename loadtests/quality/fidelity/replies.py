"""A reply as a row of tokens, read from its log-probabilities."""

import codecs
from collections.abc import Iterable, Iterator
from typing import Any

import msgspec
from msgspec import Struct

from loadtests.quality.calls import Completion

_INCOMPLETE_CHARACTER = "\ufffd"


class Token(Struct, omit_defaults=True):
    """Tokens that hold parts of one character count as one, because a text cannot be cut between them."""

    text: str
    logprob: float | None = None
    alternatives: dict[str, float] = {}  # These are the likeliest tokens at its place, with their log-probabilities.


END = Token("")  # This stands for the token that ends a turn.


class ToolCall(Struct):
    name: str
    arguments: str  # This should be a JSON object.


class Reply(Struct, kw_only=True, omit_defaults=True):
    text: str
    ended: bool  # The model ended its turn before the limit did.
    tokens: list[Token] = []  # They spell the text. There are none if the engine did not give them.
    calls: list[ToolCall] = []
    prompt_tokens: int | None = None


class _Candidate(Struct):
    token: str
    logprob: float | None = None
    utf8: list[int] | None = msgspec.field(default=None, name="bytes")

    @property
    def encoded(self) -> bytes:
        return bytes(self.utf8) if self.utf8 else self.token.encode()


class _Chosen(_Candidate):
    top_logprobs: list[_Candidate] | None = None


def text_of(tokens: Iterable[Token]) -> str:
    return "".join(token.text for token in tokens)


def read_reply(completion: Completion, *, echoed: str = "") -> Reply:
    """`echoed` is the start of the reply, if the request gave one and the engine repeats it."""
    text = (completion.message.content or "").removeprefix(echoed).rstrip(_INCOMPLETE_CHARACTER)
    ended = not completion.truncated
    tokens = _read_tokens(completion.document)
    if ended and text_of(tokens[:-1]).strip() == text.strip():
        tokens = tokens[:-1]  # Most engines list the token that ended the turn.
    tokens = [token for token in tokens if token.text]  # An engine may list the first parts of a character as empty.
    if tokens and text_of(tokens).strip() == text.strip():
        text = text_of(tokens)  # An engine may trim its message, but not its tokens.
    else:
        tokens = []
    calls = [
        ToolCall(call.function.name or "", _as_json(call.function.arguments))
        for call in completion.message.tool_calls or ()
        if call.function
    ]
    return Reply(text=text, ended=ended, tokens=tokens, calls=calls, prompt_tokens=completion.prompt_tokens)


def _as_json(arguments: str | dict[str, Any] | None) -> str:
    if isinstance(arguments, dict):
        return msgspec.json.encode(arguments).decode()
    return arguments or "{}"


def _read_tokens(document: bytes) -> list[Token]:
    """Log-probabilities in any shape but OpenAI's count as none."""
    try:
        listed = msgspec.json.decode(document)["choices"][0]["logprobs"]["content"]
        return list(_whole_characters(msgspec.convert(listed, list[_Chosen])))
    except (LookupError, TypeError, ValueError):
        return []


def _whole_characters(listed: list[_Chosen]) -> Iterator[Token]:
    decoder = codecs.getincrementaldecoder("utf-8")(errors="replace")
    text = ""
    for chosen in listed:
        text += decoder.decode(chosen.encoded)
        unfinished, _ = decoder.getstate()
        if unfinished:
            continue
        if text.encode() == chosen.encoded:
            yield Token(text, chosen.logprob, _alternatives(chosen))
        else:
            yield Token(text)
        text = ""


def _alternatives(chosen: _Chosen) -> dict[str, float]:
    """llama-server joins the parts of a character itself. The alternatives are then the last part's, and of no use."""
    alternatives: dict[str, float] = {}
    for candidate in chosen.top_logprobs or ():
        text = candidate.encoded.decode(errors="replace")
        if text and _INCOMPLETE_CHARACTER not in text and candidate.logprob is not None:
            alternatives.setdefault(text, candidate.logprob)
    return alternatives if chosen.encoded.decode() in alternatives else {}
