"""Reads a streamed chat reply: when each piece of output came, its token counts, and whether it ended well."""

import itertools
from typing import Any

import msgspec
from msgspec import Struct

from loadtests.client.bad_replies import BadReply, ErrorReply
from loadtests.records.measurement import Measurement


class _Delta(Struct):
    content: str | None = None
    reasoning: str | None = None
    reasoning_content: str | None = None
    tool_calls: list[msgspec.Raw] | None = None


class _Choice(Struct):
    delta: _Delta | None = None
    finish_reason: str | None = None


class _PromptDetails(Struct):
    cached_tokens: int | None = None


class _Usage(Struct):
    prompt_tokens: int | None = None
    completion_tokens: int | None = None
    prompt_tokens_details: _PromptDetails | None = None


class _Event(Struct):
    choices: list[_Choice] | None = None
    usage: _Usage | None = None
    error: Any = None
    object: str | None = None


_decode = msgspec.json.Decoder(_Event).decode


class TimedReply:
    def __init__(self) -> None:
        self.answer = ""
        self._unread = b""
        self._output_times: list[float] = []
        self._first_answer_s: float | None = None
        self._usage = _Usage()
        self._finished = False

    def feed(self, data: bytes, now_s: float) -> None:
        *lines, self._unread = (self._unread + data).split(b"\n")
        for line in lines:
            if line.startswith(b"data:"):
                self._event(line[5:].strip(), now_s)
            elif line.startswith(b'{"error"'):  # OpenVINO Model Server leaves out the prefix
                raise ErrorReply("error in the stream", line)

    def end(self, now_s: float) -> None:
        self.feed(b"\n", now_s)
        if not self._finished:
            raise BadReply("the stream ended without a finish reason")
        if not self._output_times:
            raise BadReply("the reply held no text")

    def measure(self, record: Measurement, end_s: float) -> None:
        usage, times = self._usage, self._output_times
        record.e2e_s = round(end_s, 6)
        record.ttft_s = round(times[0], 6) if times else None
        record.first_answer_s = self._first_answer_s
        record.gaps_s = [round(later - earlier, 4) for earlier, later in itertools.pairwise(times)]
        record.prompt_tokens, record.output_tokens = usage.prompt_tokens, usage.completion_tokens
        record.cached_tokens = usage.prompt_tokens_details.cached_tokens if usage.prompt_tokens_details else None
        if record.ok and record.output_tokens and record.output_tokens > 1:
            record.tpot_s = round((end_s - times[0]) / (record.output_tokens - 1), 9)

    def _event(self, data: bytes, now_s: float) -> None:
        if data in (b"[DONE]", b""):
            return
        try:
            event = _decode(data)
        except ValueError:
            raise BadReply("an event was not a chat completion chunk") from None
        if event.error or event.object == "error":
            raise ErrorReply("error in the stream", data)
        self._usage = event.usage or self._usage
        for choice in event.choices or ():
            if choice.finish_reason in ("abort", "error"):
                raise BadReply(f"the engine finished with `{choice.finish_reason}`")
            self._finished |= bool(choice.finish_reason)
            if delta := choice.delta:
                answers = delta.content or delta.tool_calls
                if answers or delta.reasoning or delta.reasoning_content:
                    self._output_times.append(now_s)
                if answers and self._first_answer_s is None:
                    self._first_answer_s = round(now_s, 6)
                self.answer += delta.content or ""
