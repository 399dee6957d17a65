"""OpenAI's Responses API, without its state."""

import time
from collections.abc import Iterable, Iterator
from typing import Any

from gateway.api.formats import responses_items as items
from gateway.api.formats.blocks import Block, new_id
from gateway.api.formats.chat_request import Translated
from gateway.api.formats.responses_echo import echoed_settings
from gateway.api.formats.responses_hosted import remove_hosted
from gateway.api.formats.responses_request import read_request, to_chat
from gateway.api.formats.responses_tools import OfferedTool, offered_tools
from gateway.api.formats.translation import Event, Translation
from gateway.errors import ContextExceeded, GatewayError

# From the finish reasons that leave a response incomplete to this API's names for them.
_INCOMPLETE_REASONS: dict[str | None, str] = {"length": "max_output_tokens", "content_filter": "content_filter"}


class Responses(Translation):
    def __init__(self) -> None:
        super().__init__()
        self._id = new_id("resp")
        self._created_at = int(time.time())
        self._echoed: dict[str, Any] = {}
        self._tools: dict[str, OfferedTool] = {}
        self._wants_summary = False

    def begin_reply(self) -> None:
        super().begin_reply()
        self._items: dict[int, items.OutputItem] = {}  # The key is the index of the item's block.
        self._events_sent = 0

    def translate(self, body: dict[str, Any]) -> Translated:
        adjusted = remove_hosted(body)
        request = read_request(body)
        self._tools = offered_tools(request)
        self._echoed = echoed_settings(body)
        self._wants_summary = bool(request.reasoning and request.reasoning.summary)
        return to_chat(body, request, self._tools, adjusted)

    def whole_reply(self) -> dict[str, Any]:
        response = self._empty_response("completed")
        response["output"] = [self._finished_item(block) for block in self.reader.blocks]
        response["usage"] = self._usage()
        if reason := _INCOMPLETE_REASONS.get(self.reader.finish_reason):
            response["status"] = "incomplete"
            response["incomplete_details"] = {"reason": reason}
        else:
            response["completed_at"] = int(time.time())
        return response

    def on_begin(self) -> Iterator[Event]:
        yield {"type": "response.created", "response": self._empty_response(items.IN_PROGRESS)}
        yield {"type": "response.in_progress", "response": self._empty_response(items.IN_PROGRESS)}

    def on_open(self, block: Block) -> Iterator[Event]:
        item = self._item(block)
        empty = item.document(items.IN_PROGRESS)
        yield {"type": "response.output_item.added", "output_index": block.index, "item": empty}
        yield from item.opening_events()

    def on_text(self, block: Block, text: str) -> Iterator[Event]:
        return self._item(block).text_events(text)

    def on_close(self, block: Block) -> Iterator[Event]:
        yield from self._item(block).closing_events()
        yield {"type": "response.output_item.done", "output_index": block.index, "item": self._finished_item(block)}

    def on_end(self) -> Iterator[Event]:
        response = self.whole_reply()
        yield {"type": f"response.{response['status']}", "response": response}

    def break_off(self, error: GatewayError) -> bytes:
        """SDKs raise on the first event, by its `error` field. Agents wait for the second."""
        event = {"type": "error", "code": error.code, "message": error.message, "param": error.param}
        response = self._empty_response("failed")
        code = error.code if isinstance(error, ContextExceeded) else "server_error"
        response["error"] = {"code": code, "message": error.message}
        return self.encode([event | error.to_openai(), {"type": "response.failed", "response": response}])

    def encode(self, events: Iterable[Event]) -> bytes:
        return super().encode(map(self._numbered, events))

    def _numbered(self, event: Event) -> Event:
        event["sequence_number"] = self._events_sent
        self._events_sent += 1
        return event

    def _empty_response(self, status: str) -> dict[str, Any]:
        return {
            "id": self._id,
            "object": "response",
            "created_at": self._created_at,
            "completed_at": None,
            "model": self.model,
            "status": status,
            "output": [],
            "error": None,
            "incomplete_details": None,
            "usage": None,
            **self._echoed,
        }

    def _usage(self) -> dict[str, Any]:
        usage = self.reader.usage
        input_tokens = usage.prompt_tokens or 0
        output_tokens = usage.completion_tokens or 0
        return {
            "input_tokens": input_tokens,
            "input_tokens_details": {"cached_tokens": usage.cached_tokens or 0, "cache_write_tokens": 0},
            "output_tokens": output_tokens,
            "output_tokens_details": {"reasoning_tokens": usage.reasoning_tokens or 0},
            "total_tokens": input_tokens + output_tokens,
        }

    def _finished_item(self, block: Block) -> dict[str, Any]:
        was_cut_short = block is self.reader.blocks[-1] and self.reader.finish_reason in _INCOMPLETE_REASONS
        return self._item(block).document("incomplete" if was_cut_short else "completed")

    def _item(self, block: Block) -> items.OutputItem:
        if block.index not in self._items:
            self._items[block.index] = self._new_item(block)
        return self._items[block.index]

    def _new_item(self, block: Block) -> items.OutputItem:
        response_key = self._id.removeprefix("resp_")
        if block.kind == "text":
            return items.OutputMessage(block, response_key)
        if block.kind == "reasoning" and self._wants_summary:
            return items.OutputSummary(block, response_key)
        if block.kind == "reasoning":
            return items.OutputReasoning(block, response_key)
        offered = self._tools.get(block.name)
        if offered and offered.is_custom:
            return items.OutputCustomCall(block, response_key, offered)
        return items.OutputFunctionCall(block, response_key, offered)
