"""Writes the text of outlined prompts."""

from collections.abc import Callable

from gateway.stored.traces.outlines import PREAMBLE, Outline, Passage
from loadtests.workload.messages import Message
from loadtests.workload.words import WordSource


class PassageWriter:
    """It keeps what it has written, since the prompts of one conversation repeat most of it."""

    def __init__(self, word_source: Callable[[str], WordSource], scope: str) -> None:
        """`word_source` gives the same words for the same name. Other scopes share only the preamble with this one."""
        self._word_source = word_source
        self._scope = scope
        self._written: dict[Passage, str] = {}

    def messages(self, outline: Outline) -> list[Message]:
        """Some chat templates insist that the user speaks first, and that speakers take turns."""
        messages: list[Message] = []
        has_user_spoken = False
        for passage in outline:
            role = "user" if passage.role == "assistant" and not has_user_spoken else passage.role
            has_user_spoken |= role == "user"
            if messages and messages[-1]["role"] == role:
                messages[-1]["content"] += " " + self._text(passage)
            else:
                messages.append({"role": role, "content": self._text(passage)})
        return messages

    def _text(self, passage: Passage) -> str:
        if passage not in self._written:
            name = "preamble" if passage.number == PREAMBLE else f"{self._scope}/{passage.number}"
            asks = passage.role == "user" and not passage.is_cut
            self._written[passage] = self._word_source(name).passage(passage.tokens, asks=asks)
        return self._written[passage]
