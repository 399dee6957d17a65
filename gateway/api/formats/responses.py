"""OpenAI's Responses API, without its state."""

import itertools
import time
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from gateway.api.formats.responses_request import CustomTool, OfferedTool, offered_tools, read_request, to_chat
from gateway.api.formats.translation import Block, Event, Translation, new_id
from gateway.errors import GatewayError


class _Kind(NamedTuple):
    """A kind of output item, and the words that its events use."""

    item: str
    id_prefix: str
    text_events: str
    text_field: str = "text"
    part: str = ""  # the type of its one part, if it has parts
    part_list: str = "content"
    part_events: str = "content_part"


_MESSAGE = _Kind("message", "msg", "output_text", part="output_text")
_REASONING = _Kind("reasoning", "rs", "reasoning_text", part="reasoning_text")
_SUMMARY = _Kind(
    "reasoning", "rs", "reasoning_summary_text", "text", "summary_text", "summary", "reasoning_summary_part"
)
_FUNCTION_CALL = _Kind("function_call", "fc", "function_call_arguments", "arguments")
_CUSTOM_CALL = _Kind("custom_tool_call", "ctc", "custom_tool_call_input", "input")

_CUT_SHORT = {"length": "max_output_tokens", "content_filter": "content_filter"}
_ECHOED: dict[str, Any] = {
    "instructions": None,
    "max_output_tokens": None,
    "metadata": {},
    "parallel_tool_calls": True,
    "reasoning": None,
    "temperature": None,
    "text": {"format": {"type": "text"}},
    "tool_choice": "auto",
    "tools": [],
    "top_p": None,
}


class Responses(Translation):
    def __init__(self) -> None:
        super().__init__()
        self._id = new_id("resp")
        self._created_at = int(time.time())
        self._sequence = itertools.count()
        self._echo = _ECHOED
        self._tools: dict[str, OfferedTool] = {}
        self._reasoning = _REASONING

    def request(self, body: dict[str, Any]) -> dict[str, Any]:
        request = read_request(body)
        self.model, self._tools = request.model, offered_tools(request)
        self._echo = _ECHOED | {name: body[name] for name in _ECHOED if body.get(name) is not None}
        if request.reasoning and request.reasoning.summary:
            self._reasoning = _SUMMARY
        return to_chat(body, request, self._tools)

    def whole(self) -> dict[str, Any]:
        usage = self.usage
        read, written = usage.prompt_tokens or 0, usage.completion_tokens or 0
        reason = _CUT_SHORT.get(self.finish_reason or "")
        return self._response("incomplete" if reason else "completed") | {
            "output": [self._item(block, self._final_status(block)) for block in self.blocks],
            "incomplete_details": reason and {"reason": reason},
            "usage": {
                "input_tokens": read,
                "input_tokens_details": {"cached_tokens": usage.cached_tokens or 0, "cache_write_tokens": 0},
                "output_tokens": written,
                "output_tokens_details": {"reasoning_tokens": usage.reasoning_tokens or 0},
                "total_tokens": read + written,
            },
        }

    def on_begin(self) -> Iterator[Event]:
        yield {"type": "response.created", "response": self._response("in_progress")}
        yield {"type": "response.in_progress", "response": self._response("in_progress")}

    def on_open(self, block: Block) -> Iterator[Event]:
        kind = self._kind(block)
        item = self._item(block, "in_progress")
        yield {"type": "response.output_item.added", "output_index": block.index, "item": item}
        if kind.part:
            yield self._event(block, f"{kind.part_events}.added", part=_part(kind, ""))

    def on_text(self, block: Block, text: str) -> Iterator[Event]:
        kind = self._kind(block)
        if kind is not _CUSTOM_CALL:  # whose input is known only once its JSON wrapping is whole
            yield self._event(block, f"{kind.text_events}.delta", delta=text)

    def on_close(self, block: Block) -> Iterator[Event]:
        kind, text = self._kind(block), self._text(block)
        if kind is _CUSTOM_CALL:
            yield self._event(block, f"{kind.text_events}.delta", delta=text)
        yield self._event(block, f"{kind.text_events}.done", **{kind.text_field: text})
        if kind.part:
            yield self._event(block, f"{kind.part_events}.done", part=_part(kind, text))
        item = self._item(block, self._final_status(block))
        yield {"type": "response.output_item.done", "output_index": block.index, "item": item}

    def on_end(self) -> Iterator[Event]:
        response = self.whole()
        yield {"type": f"response.{response['status']}", "response": response}

    def break_off(self, error: GatewayError) -> bytes:
        """SDKs raise on the first event, by its `error` field. Agents wait for the second."""
        event = {"type": "error", "code": error.code, "message": error.message, "param": error.param}
        failed = self._response("failed") | {"error": {"code": "server_error", "message": error.message}}
        return self.encode([event | error.to_openai(), {"type": "response.failed", "response": failed}])

    def encode(self, events: Iterable[Event]) -> bytes:
        return super().encode(event | {"sequence_number": next(self._sequence)} for event in events)

    def _response(self, status: str) -> dict[str, Any]:
        return {
            "id": self._id,
            "object": "response",
            "created_at": self._created_at,
            "model": self.model,
            "status": status,
            "output": [],
            "error": None,
            "incomplete_details": None,
            "usage": None,
            "previous_response_id": None,
            "store": False,
            **self._echo,
        }

    def _kind(self, block: Block) -> _Kind:
        if block.kind != "call":
            return _MESSAGE if block.kind == "text" else self._reasoning
        offered = self._tools.get(block.name)
        return _CUSTOM_CALL if offered and isinstance(offered.tool, CustomTool) else _FUNCTION_CALL

    def _text(self, block: Block) -> str:
        wrapped = (block.arguments or {}).get("input") if self._kind(block) is _CUSTOM_CALL else None
        return wrapped if isinstance(wrapped, str) else block.text

    def _final_status(self, block: Block) -> str:
        return "incomplete" if block is self.blocks[-1] and self.finish_reason in _CUT_SHORT else "completed"

    def _item_id(self, block: Block) -> str:
        return f"{self._kind(block).id_prefix}{self._id.removeprefix('resp')}{block.index:02x}"

    def _item(self, block: Block, status: str) -> dict[str, Any]:
        kind, is_open = self._kind(block), status == "in_progress"
        item: dict[str, Any] = {"id": self._item_id(block), "type": kind.item, "status": status}
        if kind.part:
            parts: dict[str, Any] = {kind.part_list: [] if is_open else [_part(kind, block.text)]}
            return {**item, "role": "assistant", **parts} if kind is _MESSAGE else {**item, "summary": [], **parts}
        item |= {"call_id": block.call_id, "name": block.name, kind.text_field: "" if is_open else self._text(block)}
        if (offered := self._tools.get(block.name)) and offered.namespace:
            item |= {"name": offered.tool.name, "namespace": offered.namespace}
        return item

    def _event(self, block: Block, name: str, **fields: Any) -> Event:
        kind = self._kind(block)
        event = {"type": f"response.{name}", "item_id": self._item_id(block), "output_index": block.index, **fields}
        if kind.part:
            event[f"{kind.part_list}_index"] = 0
        if name.startswith("output_text"):
            event["logprobs"] = []
        return event


def _part(kind: _Kind, text: str) -> dict[str, Any]:
    part: dict[str, Any] = {"type": kind.part, "text": text}
    return part | {"annotations": []} if kind is _MESSAGE else part
