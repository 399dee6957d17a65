"""Reads what follows <tool_call>, and streams it as a call with JSON arguments. Models write it in one of two forms.

Qwen3.5:        <function=NAME><parameter=KEY>value</parameter></function></tool_call>
Qwen3, Hermes:  {"name": "NAME", "arguments": {"KEY": "value"}}</tool_call>
"""

import json
import re
from collections.abc import Sequence
from typing import Any

from gateway.backends.openvino.request.fields import FunctionDefinition
from gateway.backends.openvino.worker.output.arguments import convert, parameter_types
from gateway.backends.openvino.worker.output.delta import DeltaBuilder
from gateway.backends.openvino.worker.output.scanner import Scanning, TextScanner

CALL_OPEN = "<tool_call>"
_CALL_CLOSE = "</tool_call>"
_FUNCTION_OPEN = "<function="
_PARAMETER_OPEN = "<parameter="

# Models sometimes leave out a parameter's closing tag, so the next parameter or the end of the call ends a value too.
_NEXT_PARAMETER = "\n" + _PARAMETER_OPEN
_END_OF_CALL = "\n</function>\n" + _CALL_CLOSE
_VALUE_ENDS = ("\n</parameter>", "</parameter>", _NEXT_PARAMETER, _END_OF_CALL)

# What stands between the call's opening brace and that of its arguments.
_JSON_HEAD = re.compile(r'\s*"name"\s*:\s*"(?P<name>[^"\\]+)"\s*,\s*"(?:arguments|parameters)"\s*:\s*')
_MARKERS_IN_STRING = ('"', "\\\\", '\\"')  # The escapes are listed so that an escaped quote does not end the string.
_MARKERS_OUTSIDE_STRING = ('"', "{", "}")


class ToolCallParser:
    def __init__(self, text: TextScanner, delta: DeltaBuilder, functions: Sequence[FunctionDefinition]) -> None:
        self._text = text
        self._delta = delta
        self._schemas = {function.name: function.parameters for function in functions}

    def parse(self) -> Scanning[str | None]:
        """Reads through the closing tag. Returns None for a call, and otherwise the text as it was written."""
        written, marker = yield from self._text.read_until(_FUNCTION_OPEN, "{", _CALL_CLOSE)
        starts_cleanly = not written.strip()
        if starts_cleanly and marker == _FUNCTION_OPEN:
            name, marker = yield from self._text.read_until(">", _CALL_CLOSE)
            if marker == ">" and name.strip():
                yield from self._stream_xml_call(name.strip())
                return None
            written += _FUNCTION_OPEN + name
        elif starts_cleanly and marker == "{":
            head, marker = yield from self._text.read_until("{", _CALL_CLOSE)
            named = _JSON_HEAD.fullmatch(head)
            if marker == "{" and named:
                yield from self._stream_json_call(named["name"])
                return None
            written += "{" + head

        if marker is not None and marker != _CALL_CLOSE:
            written += marker
            rest, marker = yield from self._text.read_until(_CALL_CLOSE)
            written += rest
        if self._add_whole_json_call(written):
            return None
        return written + (marker or "")

    def _stream_xml_call(self, name: str) -> Scanning[None]:
        self._delta.open_call(name)
        self._delta.add_arguments("{")
        separator = ""
        has_parameter = yield from self._find_parameter()
        while has_parameter:
            key, _ = yield from self._text.read_until(">")
            key = key.strip()
            self._delta.add_arguments(f"{separator}{_to_json(key)}: ")
            separator = ", "
            value_end = yield from self._stream_xml_value(parameter_types(self._schemas.get(name), key))
            if value_end == _END_OF_CALL:
                break
            if value_end != _NEXT_PARAMETER:
                has_parameter = yield from self._find_parameter()
        self._delta.add_arguments("}")

    def _find_parameter(self) -> Scanning[bool]:
        """Reads up to the next parameter's key, or else through the end of the call."""
        _, marker = yield from self._text.read_until(_PARAMETER_OPEN, _CALL_CLOSE)
        return marker == _PARAMETER_OPEN

    def _stream_xml_value(self, types: set[str]) -> Scanning[str | None]:
        """Returns the marker that ended the value."""
        yield from self._text.take("\n")
        if types == {"string"}:  # It may be a whole file, so it is passed on as it arrives.
            self._delta.add_arguments('"')
            value_end = yield from self._text.stream_until(_VALUE_ENDS, self._add_escaped)
            self._delta.add_arguments('"')
        else:
            value, value_end = yield from self._text.read_until(*_VALUE_ENDS)
            self._delta.add_arguments(_to_json(convert(value, types)))
        return value_end

    def _add_escaped(self, text: str) -> None:
        without_quotes = _to_json(text)[1:-1]
        self._delta.add_arguments(without_quotes)

    def _stream_json_call(self, name: str) -> Scanning[None]:
        """Passes the arguments through to their closing brace. The opening one has been read."""
        self._delta.open_call(name)
        self._delta.add_arguments("{")
        depth = 1
        in_string = False
        while depth > 0:
            markers = _MARKERS_IN_STRING if in_string else _MARKERS_OUTSIDE_STRING
            marker = yield from self._text.stream_until(markers, self._delta.add_arguments)
            if marker is None:
                return
            self._delta.add_arguments(marker)
            if marker == '"':
                in_string = not in_string
            elif marker == "{":
                depth += 1
            elif marker == "}":
                depth -= 1
        yield from self._text.read_until(_CALL_CLOSE)

    def _add_whole_json_call(self, text: str) -> bool:
        """For a call that cannot stream, because its arguments come first, are a string or are left out."""
        try:
            call = json.loads(text)
            name = call["name"]
        except (ValueError, TypeError, KeyError, RecursionError):
            return False
        arguments = call.get("arguments", call.get("parameters")) or {}
        self._delta.open_call(str(name))
        self._delta.add_arguments(arguments if isinstance(arguments, str) else _to_json(arguments))
        return True


def _to_json(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False)
