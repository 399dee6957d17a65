"""The kinds of item in the `output` of a Responses reply. Each kind words its own events."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import Any, ClassVar

from gateway.api.formats.blocks import Block
from gateway.api.formats.responses_signatures import encrypted_content
from gateway.api.formats.responses_tools import CUSTOM_ARGUMENT, OfferedTool
from gateway.api.formats.translation import Event

IN_PROGRESS = "in_progress"


class OutputItem(ABC):
    """One block of a reply, as the Responses API shows it."""

    type: ClassVar[str]
    id_prefix: ClassVar[str]

    def __init__(self, block: Block, response_key: str) -> None:
        """`response_key` is the random part of the response's id."""
        self._block = block
        self._id = f"{self.id_prefix}_{response_key}{block.index:02x}"

    def document(self, status: str) -> dict[str, Any]:
        """While the item is in progress it is shown empty, and its events fill it."""
        return {"id": self._id, "type": self.type, "status": status, **self._fields(is_empty=status == IN_PROGRESS)}

    def opening_events(self) -> Iterator[Event]:
        yield from ()

    @abstractmethod
    def text_events(self, text: str) -> Iterator[Event]: ...

    @abstractmethod
    def closing_events(self) -> Iterator[Event]: ...

    @abstractmethod
    def _fields(self, is_empty: bool) -> dict[str, Any]: ...

    def _event(self, name: str, **fields: Any) -> Event:
        return {"type": f"response.{name}", "item_id": self._id, "output_index": self._block.index, **fields}


class OutputMessage(OutputItem):
    type = "message"
    id_prefix = "msg"

    def opening_events(self) -> Iterator[Event]:
        yield self._event("content_part.added", part=self._part(""), content_index=0)

    def text_events(self, text: str) -> Iterator[Event]:
        yield self._event("output_text.delta", delta=text, content_index=0, logprobs=[])

    def closing_events(self) -> Iterator[Event]:
        text = self._block.text
        yield self._event("output_text.done", text=text, content_index=0, logprobs=[])
        yield self._event("content_part.done", part=self._part(text), content_index=0)

    def _fields(self, is_empty: bool) -> dict[str, Any]:
        return {"role": "assistant", "content": [] if is_empty else [self._part(self._block.text)]}

    def _part(self, text: str) -> dict[str, Any]:
        return {"type": "output_text", "text": text, "annotations": [], "logprobs": []}


class OutputReasoning(OutputItem):
    type = "reasoning"
    id_prefix = "rs"

    def opening_events(self) -> Iterator[Event]:
        yield self._event("content_part.added", part=self._part(""), content_index=0)

    def text_events(self, text: str) -> Iterator[Event]:
        yield self._event("reasoning_text.delta", delta=text, content_index=0)

    def closing_events(self) -> Iterator[Event]:
        text = self._block.text
        yield self._event("reasoning_text.done", text=text, content_index=0)
        yield self._event("content_part.done", part=self._part(text), content_index=0)

    def _fields(self, is_empty: bool) -> dict[str, Any]:
        if is_empty:
            return {"summary": [], "content": []}
        return {"summary": [], "content": [self._part(self._block.text)], **encrypted_content(self._block)}

    def _part(self, text: str) -> dict[str, Any]:
        return {"type": "reasoning_text", "text": text}


class OutputSummary(OutputItem):
    """The reasoning, for a client that asked for a summary. It gets all of it."""

    type = "reasoning"
    id_prefix = "rs"

    def opening_events(self) -> Iterator[Event]:
        yield self._event("reasoning_summary_part.added", part=self._part(""), summary_index=0)

    def text_events(self, text: str) -> Iterator[Event]:
        yield self._event("reasoning_summary_text.delta", delta=text, summary_index=0)

    def closing_events(self) -> Iterator[Event]:
        text = self._block.text
        yield self._event("reasoning_summary_text.done", text=text, summary_index=0)
        yield self._event("reasoning_summary_part.done", part=self._part(text), summary_index=0)

    def _fields(self, is_empty: bool) -> dict[str, Any]:
        if is_empty:
            return {"summary": []}
        return {"summary": [self._part(self._block.text)], **encrypted_content(self._block)}

    def _part(self, text: str) -> dict[str, Any]:
        return {"type": "summary_text", "text": text}


class _OutputCall(OutputItem):
    def __init__(self, block: Block, response_key: str, offered: OfferedTool | None) -> None:
        """`offered` is None if the model called a tool that it was not offered."""
        super().__init__(block, response_key)
        self._offered = offered

    def _call_fields(self) -> dict[str, Any]:
        offered = self._offered
        if offered and offered.namespace:
            return {"call_id": self._block.call_id, "name": offered.tool.name, "namespace": offered.namespace}
        return {"call_id": self._block.call_id, "name": self._block.name}


class OutputFunctionCall(_OutputCall):
    type = "function_call"
    id_prefix = "fc"

    def text_events(self, text: str) -> Iterator[Event]:
        yield self._event("function_call_arguments.delta", delta=text)

    def closing_events(self) -> Iterator[Event]:
        yield self._event("function_call_arguments.done", arguments=self._block.text)

    def _fields(self, is_empty: bool) -> dict[str, Any]:
        return self._call_fields() | {"arguments": "" if is_empty else self._block.text}


class OutputCustomCall(_OutputCall):
    """Its input is known only once the JSON around it is whole, so all of it is sent at the close."""

    type = "custom_tool_call"
    id_prefix = "ctc"

    def text_events(self, text: str) -> Iterator[Event]:
        yield from ()

    def closing_events(self) -> Iterator[Event]:
        text = self._input()
        yield self._event("custom_tool_call_input.delta", delta=text)
        yield self._event("custom_tool_call_input.done", input=text)

    def _fields(self, is_empty: bool) -> dict[str, Any]:
        return self._call_fields() | {"input": "" if is_empty else self._input()}

    def _input(self) -> str:
        """If the model did not wrap a string as it was asked to, all that it wrote is the input."""
        arguments = self._block.arguments or {}
        wrapped = arguments.get(CUSTOM_ARGUMENT)
        return wrapped if isinstance(wrapped, str) else self._block.text
