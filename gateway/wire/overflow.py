"""Reads the sizes that an engine, or the gateway itself, gives when it calls a request too long."""

import re
from typing import NamedTuple

_NUMBER = r"(\d{1,10})"
_CONTEXT = re.compile(
    rf"(?:context (?:length|size|window)|allowed length|max_model_len)(?: is| of(?: only)?)?[ =(]+{_NUMBER}"
    rf"|\d(?: tokens)? > {_NUMBER}"  # Anthropic writes "9 tokens > 8 maximum", and "7 + 2 > 8".
)
_PROMPT = re.compile(
    rf"{_NUMBER} (?:input tokens|in the messages|in your prompt|tokens from the input|tokens >|\+ \d+ >)"
    rf"|(?:[Ii]nput(?: length)?|request) \({_NUMBER} tokens\)"
    rf"|(?:prompt has|messages resulted in) (?:at least )?{_NUMBER}"
)


class Overflow(NamedTuple):
    """A size is None if the message does not give it."""

    context: int | None
    prompt_tokens: int | None
    is_exact: bool  # vLLM stops counting once the request is too long, and then gives only a floor.

    @property
    def prompt_fills_context(self) -> bool:
        return bool(self.context and self.prompt_tokens and self.prompt_tokens >= self.context)


def read_overflow(message: str) -> Overflow:
    prompt_tokens = _number_in(message, _PROMPT)
    is_exact = prompt_tokens is not None and "at least" not in message
    return Overflow(_number_in(message, _CONTEXT), prompt_tokens, is_exact)


def _number_in(message: str, pattern: re.Pattern[str]) -> int | None:
    found = pattern.search(message)
    return int(next(filter(None, found.groups()))) if found else None
