"""Splits a model's text into reasoning, answer and tool calls as it streams. How the text is divided never matters."""

from collections.abc import Sequence
from typing import Any

from gateway.backends.openvino.request.fields import FunctionDefinition
from gateway.backends.openvino.worker.model.template import THINK_CLOSE, THINK_OPEN
from gateway.backends.openvino.worker.output.delta import DeltaBuilder
from gateway.backends.openvino.worker.output.scanner import Scanning, TextScanner
from gateway.backends.openvino.worker.output.tool_calls import CALL_OPEN, ToolCallParser

# The line breaks before a tag belong to the tag, not to the text before it.
_REASONING_ENDS = ("\n" + THINK_CLOSE, THINK_CLOSE)
_CALL_OPENINGS = ("\n\n" + CALL_OPEN, "\n" + CALL_OPEN, CALL_OPEN)


class ReplyParser:
    def __init__(
        self, *, thinking: bool, may_think: bool, functions: Sequence[FunctionDefinition], single_call: bool
    ) -> None:
        """`thinking` says that the prompt opened a think block, and `may_think` that the model may open one itself."""
        self.thinking = thinking
        self.done = False  # The parser is done when the one call that was allowed is complete.
        self._may_think = may_think
        self._single_call = single_call
        self._call_openings = _CALL_OPENINGS if functions else ()
        self._text = TextScanner()
        self._delta = DeltaBuilder()
        self._call_parser = ToolCallParser(self._text, self._delta, functions)
        self._parsing = self._parse_reply()

    @property
    def calls(self) -> int:
        return self._delta.calls

    def feed(self, text: str, last: bool = False) -> dict[str, Any]:
        """The delta of a chat chunk, which may be empty."""
        self._text.append(text, last=last)
        next(self._parsing, None)
        return self._delta.take()

    def _parse_reply(self) -> Scanning[None]:
        if self._may_think and not self.thinking:
            self.thinking = yield from self._text.take(THINK_OPEN, after_space=True)
        if self.thinking:
            yield from self._parse_reasoning()
        yield from self._parse_answer()

    def _parse_reasoning(self) -> Scanning[None]:
        yield from self._text.skip_space()
        yield from self._text.stream_until(_REASONING_ENDS, self._delta.add_reasoning)
        self.thinking = False
        yield from self._text.skip_space()

    def _parse_answer(self) -> Scanning[None]:
        while True:
            opening = yield from self._text.stream_until(self._call_openings, self._delta.add_content)
            if opening is None:
                return
            other_text = yield from self._call_parser.parse()
            if other_text is not None:
                self._delta.add_content(opening + other_text)
            elif self._single_call:
                self.done = True
                return
            else:
                yield from self._text.skip_space()
