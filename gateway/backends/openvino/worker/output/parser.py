"""Splits a model's text into reasoning, answer and tool calls as it streams. How the text is divided never matters."""

import json
import re
import secrets
from collections.abc import Callable, Generator, Sequence
from typing import Any, TypeVar

from gateway.backends.openvino.request.fields import FunctionDefinition
from gateway.backends.openvino.worker.output.arguments import convert, parameter_types
from gateway.backends.openvino.worker.output.text import split_at_marker

THINK_OPEN, THINK_CLOSE = "<think>", "</think>"
CALL_OPEN, CALL_CLOSE = "<tool_call>", "</tool_call>"
_JSON_HEAD = re.compile(r'\s*"name"\s*:\s*"([^"\\]+)"\s*,\s*"(?:arguments|parameters)"\s*:\s*')
# Models sometimes leave out the closing tag of a parameter.
_VALUE_ENDS = ("\n</parameter>", "</parameter>", "\n<parameter=", "\n</function>\n" + CALL_CLOSE)

T = TypeVar("T")
Parsing = Generator[None, None, T]  # yields to wait for more text


class ReplyParser:
    def __init__(
        self, *, thinking: bool, may_think: bool, functions: Sequence[FunctionDefinition], single_call: bool
    ) -> None:
        """`thinking`: the prompt opened a think block. `may_think`: the model may open one itself."""
        self.thinking = thinking
        self.calls = 0
        self.done = False  # the one call that was allowed is complete
        self._functions = {function.name: function for function in functions}
        self._text, self._ended = "", False
        self._delta: dict[str, Any] = {}
        self._steps = self._reply(may_think, single_call)

    def feed(self, text: str, last: bool = False) -> dict[str, Any]:
        """The delta of a chat chunk, which may be empty."""
        self._text, self._ended = self._text + text, last
        next(self._steps, None)
        delta, self._delta = self._delta, {}
        return delta

    def _reply(self, may_think: bool, single_call: bool) -> Parsing[None]:
        if may_think and not self.thinking:
            self.thinking = yield from self._take(THINK_OPEN)
        if self.thinking:
            yield from self._skip_space()
            yield from self._until(("\n" + THINK_CLOSE, THINK_CLOSE), self._reasoning)
            self.thinking = False
            yield from self._skip_space()
        openings = [space + CALL_OPEN for space in ("\n\n", "\n", "")] if self._functions else []
        while opening := (yield from self._until(openings, self._content)):
            calls = self.calls
            yield from self._call(opening)
            if self.calls > calls:
                if single_call:
                    self.done = True
                    return
                yield from self._skip_space()

    def _call(self, opening: str) -> Parsing[None]:
        """What turns out not to be a call goes to the answer as it was written."""
        seen, marker = yield from self._collect(("<function=", "{", CALL_CLOSE))
        if marker in ("<function=", "{") and not seen.strip():
            xml = marker == "<function="
            head, end = yield from self._collect((">" if xml else "{", CALL_CLOSE))
            if xml and end == ">" and head.strip():
                yield from self._xml_arguments(head.strip())
                return
            if not xml and end == "{" and (named := _JSON_HEAD.fullmatch(head)):
                yield from self._json_arguments(named[1])
                return
            seen, marker = seen + marker + head, end
        if marker not in (CALL_CLOSE, None):
            rest, end = yield from self._collect((CALL_CLOSE,))
            seen, marker = f"{seen}{marker}{rest}", end
        if not self._whole_json_call(seen):
            self._content(opening + seen + (marker or ""))

    def _xml_arguments(self, name: str) -> Parsing[None]:
        self._open_call(name)
        self._arguments("{")
        function, separator, marker = self._functions.get(name), "", None
        while marker != _VALUE_ENDS[3]:
            if marker != _VALUE_ENDS[2] and (yield from self._collect(("<parameter=", CALL_CLOSE)))[1] != "<parameter=":
                break
            key = (yield from self._collect((">",)))[0].strip()
            self._arguments(f"{separator}{_dump(key)}: ")
            separator = ", "
            yield from self._take("\n", after_space=False)
            types = parameter_types(function.parameters if function else None, key)
            if types == {"string"}:  # it may be a whole file, so it streams
                self._arguments('"')
                marker = yield from self._until(_VALUE_ENDS, lambda text: self._arguments(_dump(text)[1:-1]))
                self._arguments('"')
            else:
                value, marker = yield from self._collect(_VALUE_ENDS)
                self._arguments(_dump(convert(value, types)))
        self._arguments("}")

    def _json_arguments(self, name: str) -> Parsing[None]:
        """Passes an object through to its closing brace. The opening one has been read."""
        self._open_call(name)
        self._arguments("{")
        depth, quoted = 1, False
        while depth:
            marker = yield from self._until(('"', "\\\\", '\\"') if quoted else ('"', "{", "}"), self._arguments)
            if marker is None:
                return
            self._arguments(marker)
            quoted ^= marker == '"'
            depth += {"{": 1, "}": -1}.get(marker, 0)
        yield from self._collect((CALL_CLOSE,))

    def _whole_json_call(self, text: str) -> bool:
        """For calls that cannot stream: the arguments come first, are a string or are left out."""
        try:
            call = json.loads(text)
            name, arguments = call["name"], call.get("arguments", call.get("parameters")) or {}
        except (ValueError, TypeError, KeyError, RecursionError):
            return False
        self._open_call(str(name))
        self._arguments(arguments if isinstance(arguments, str) else _dump(arguments))
        return True

    def _until(self, markers: Sequence[str], emit: Callable[[str], None]) -> Parsing[str | None]:
        """Emits the text up to the first marker, and returns that marker, or None at the end of the text."""
        while True:
            before, marker, self._text = split_at_marker(self._text, markers)
            if marker is None and self._ended:
                before, self._text = before + self._text, ""
            if before:
                emit(before)
            if marker or self._ended:
                return marker
            yield

    def _collect(self, markers: Sequence[str]) -> Parsing[tuple[str, str | None]]:
        pieces: list[str] = []
        marker = yield from self._until(markers, pieces.append)
        return "".join(pieces), marker

    def _take(self, word: str, after_space: bool = True) -> Parsing[bool]:
        """Consumes `word` if it comes next."""
        while True:
            text = self._text.lstrip() if after_space else self._text
            if text.startswith(word):
                self._text = text[len(word) :]
                return True
            if self._ended or not word.startswith(text):
                return False
            yield

    def _skip_space(self) -> Parsing[None]:
        while not self._text.strip() and not self._ended:
            yield
        self._text = self._text.lstrip()

    def _reasoning(self, text: str) -> None:
        self._delta["reasoning_content"] = self._delta.get("reasoning_content", "") + text

    def _content(self, text: str) -> None:
        self._delta["content"] = self._delta.get("content", "") + text

    def _open_call(self, name: str) -> None:
        call = {"index": self.calls, "id": f"call_{secrets.token_hex(12)}", "type": "function"}
        self._delta.setdefault("tool_calls", []).append(call | {"function": {"name": name, "arguments": ""}})
        self.calls += 1

    def _arguments(self, text: str) -> None:
        calls = self._delta.setdefault("tool_calls", [{"index": self.calls - 1, "function": {"arguments": ""}}])
        calls[-1]["function"]["arguments"] += text


def _dump(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False)
