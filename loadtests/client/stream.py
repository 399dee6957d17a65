"""Reads a streamed chat reply: when each piece of output came, its token counts, and whether it ended well."""

import itertools

from gateway.errors import BackendError
from gateway.wire.chunks import BROKEN_OFF, DecodedMessage, Usage, decode_chat, is_error
from gateway.wire.sse import DONE_DATA, EventParser
from loadtests.client.bad_replies import BadReply, ErrorReply
from loadtests.records.measurement import Measurement


class TimedReply:
    """All its times are in seconds since the request was due. `feed` and `end` raise BadReply."""

    def __init__(self) -> None:
        self.answer = ""
        self._parser = EventParser()
        self._output_times_s: list[float] = []
        self._first_answer_s: float | None = None
        self._usage = Usage()
        self._finished = False

    def feed(self, data: bytes, now_s: float) -> None:
        try:
            events = self._parser.feed(data)
        except BackendError:
            raise BadReply("an event was too long") from None
        for event in events:
            self._read_event(event, now_s)

    def end(self, now_s: float) -> None:
        for event in self._parser.flush():
            self._read_event(event, now_s)
        if not self._finished:
            raise BadReply("the stream ended without a finish reason")
        if not self._output_times_s:
            raise BadReply("the reply held no text")

    def measure(self, measurement: Measurement, end_s: float) -> None:
        """Fills in the times and token counts, as far as the reply got."""
        measurement.e2e_s = round(end_s, 6)
        measurement.prompt_tokens = self._usage.prompt_tokens
        measurement.cached_tokens = self._usage.cached_tokens
        measurement.output_tokens = self._usage.completion_tokens
        if not self._output_times_s:
            return
        first_token_s = self._output_times_s[0]
        measurement.ttft_s = round(first_token_s, 6)
        measurement.first_answer_s = self._first_answer_s
        measurement.gaps_s = [round(later - earlier, 4) for earlier, later in itertools.pairwise(self._output_times_s)]
        later_tokens = (measurement.output_tokens or 0) - 1
        if measurement.ok and later_tokens > 0:
            measurement.tpot_s = round((end_s - first_token_s) / later_tokens, 9)

    def _read_event(self, event: bytes, now_s: float) -> None:
        if event == DONE_DATA:
            return
        if is_error(event):
            raise ErrorReply("error in the stream", event)
        try:
            chunk = decode_chat(event)
        except BackendError:
            raise BadReply("an event was not a chat completion chunk") from None
        if chunk.usage:
            self._usage = chunk.usage
        for choice in chunk.choices or ():
            if choice.finish_reason in BROKEN_OFF:
                raise BadReply(f"the engine finished with `{choice.finish_reason}`")
            if choice.finish_reason:
                self._finished = True
            if choice.delta:
                self._read_delta(choice.delta, now_s)

    def _read_delta(self, delta: DecodedMessage, now_s: float) -> None:
        is_answer = bool(delta.content or delta.tool_calls)
        if is_answer or delta.reasoning_text:
            self._output_times_s.append(now_s)
        if is_answer and self._first_answer_s is None:
            self._first_answer_s = round(now_s, 6)
        if delta.content:
            self.answer += delta.content
