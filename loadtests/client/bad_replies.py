"""Replies that count as failed requests."""

import re

import msgspec


class BadReply(Exception):
    def describe(self, *, private: bool) -> str:
        """What may be stored about it; `private` if the prompt was a user's own."""
        return str(self)


class ErrorReply(BadReply):
    """An error in the server's own words, which may quote the prompt."""

    def __init__(self, what: str, body: bytes) -> None:
        message, code = _read_error(body)
        super().__init__(f"{what}: {message}")
        self._without_words = f"{what}: {code}" if code else what

    def describe(self, *, private: bool) -> str:
        return self._without_words if private else str(self)[:300]


def _read_error(body: bytes) -> tuple[str, str | None]:
    """Its message, and its code or else its type."""
    try:
        error = msgspec.json.decode(body, type=dict)
    except (ValueError, RecursionError):
        error = {}
    if isinstance(error.get("error"), dict):
        error = error["error"]
    match error:
        case {"error": str(message)} | {"message": str(message)}:
            pass
        case _:
            message = body.decode(errors="replace")
    names = error.get("code"), error.get("type")
    code = next((name for name in names if isinstance(name, str) and re.fullmatch(r"[A-Za-z][\w.-]{0,63}", name)), None)
    return " ".join("".join(character if character.isprintable() else " " for character in message).split()), code
