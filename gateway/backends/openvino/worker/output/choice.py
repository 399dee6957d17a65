"""One generated sequence: an engine gives it tokens, and it writes their chunks."""

from typing import Any

from gateway.backends.openvino.messages import GenerationJob
from gateway.backends.openvino.worker.model.generation import generation_config
from gateway.backends.openvino.worker.model.loaded_model import LoadedModel
from gateway.backends.openvino.worker.model.prompts import EncodedPrompt
from gateway.backends.openvino.worker.model.vocabulary import INCOMPLETE_CHARACTER
from gateway.backends.openvino.worker.output.chunk_writer import ChunkWriter
from gateway.backends.openvino.worker.output.parser import ReplyParser
from gateway.backends.openvino.worker.output.text import Detokenizer, split_at_marker

_LOWEST_LOGPROB = -9999.0  # OpenAI uses this in place of minus infinity, which JSON lacks.


class GeneratedChoice:
    """It decides by itself when it is finished. The engine lets it go once it is no longer `wanted`."""

    def __init__(
        self, job: GenerationJob, index: int, prompt: EncodedPrompt, model: LoadedModel, writer: ChunkWriter
    ) -> None:
        fields = job.fields
        self.job = job
        self.prompt = prompt
        self.config = generation_config(job, prompt, index, model)
        self.tokens = 0
        self.reasoning_tokens = 0
        self.finished = False
        self.dropped = False
        self._fields = fields
        self._index = index
        self._model = model
        self._writer = writer
        self._stop_tokens = set(fields.stop_token_ids) if fields.ignore_eos else self.config.stop_token_ids
        self._detokenizer = Detokenizer(
            lambda ids: model.vocabulary.decode_continuation(ids, fields.skip_special_tokens)
        )
        self._parser = ReplyParser(
            thinking=prompt.thinking,
            may_think=prompt.may_think,
            functions=fields.functions,
            single_call=not fields.parallel_tool_calls,
        )
        self._held_text = ""  # Text is held back while it may be the start of a stop string.
        self._text_offset = len(prompt.text)  # A text completion's `logprobs` need the offset of the next token.
        self._has_written = False

    @property
    def wanted(self) -> bool:
        return not (self.finished or self.dropped)

    def drop(self) -> None:
        self.dropped = True

    def add_token(self, token: int, logprob: float = 0) -> None:
        if not self.wanted:
            return
        self.tokens += 1
        if self._parser.thinking:
            self.reasoning_tokens += 1
        text, finish_reason = self._advance(token)
        self._write(text, finish_reason, self._token_details(token, logprob))

    def end_at_limit(self) -> None:
        """The engine has no more tokens to give. This does nothing to a choice that has ended already."""
        if self.wanted:
            self._write(self._remaining_text(), "length", token_details={})

    def _advance(self, token: int) -> tuple[str, str | None]:
        """The text that a token releases, and the finish reason if it is the last one."""
        may_stop = self.tokens > self._fields.min_tokens
        is_stop_token = may_stop and token in self._stop_tokens
        text = self._held_text
        if not is_stop_token:
            text += self._detokenizer.add(token)

        split = split_at_marker(text, self._fields.stop if may_stop else ())
        self._held_text = split.rest
        if split.marker:
            if self._fields.include_stop_str_in_output:
                return split.before + split.marker, "stop"
            return split.before, "stop"
        if is_stop_token:
            return split.before + self._remaining_text(), "stop"
        if self.tokens == self._token_limit():
            return split.before + self._remaining_text(), "length"
        return split.before, None

    def _token_limit(self) -> int:
        if self._fields.max_tokens is not None:
            return self._fields.max_tokens
        # While a prompt with media is uncounted, the engine stops first, at the end of the context.
        return self._model.context - (self.prompt.tokens or 0)

    def _remaining_text(self) -> str:
        return self._held_text + self._detokenizer.flush()

    def _write(self, text: str, finish_reason: str | None, token_details: dict[str, Any]) -> None:
        output: dict[str, Any]
        if self.job.is_chat:
            if not self._has_written:
                self._writer.write_choice(self._index, {"delta": {"role": "assistant", "content": ""}})
            output = {"delta": self._parser.feed(text, last=finish_reason is not None)}
            stopped_after_calls = finish_reason == "stop" and self._parser.calls > 0
            if stopped_after_calls or self._parser.done:
                finish_reason = "tool_calls"
        elif self._fields.echo and not self._has_written:
            output = {"text": self.prompt.text + text}
        else:
            output = {"text": text}
        output |= token_details

        self._has_written = True
        self.finished = finish_reason is not None
        if self.finished or any(output.values()):
            self._writer.write_choice(self._index, output, finish_reason)

    def _token_details(self, token: int, logprob: float) -> dict[str, Any]:
        """What the request wants to know about each token, besides its text."""
        details: dict[str, Any] = {}
        if self._fields.return_token_ids:
            details["token_ids"] = [token]
        if self._fields.logprobs:
            details["logprobs"] = self._logprobs(token, max(logprob, _LOWEST_LOGPROB))
        return details

    def _logprobs(self, token: int, logprob: float) -> dict[str, Any]:
        vocabulary = self._model.vocabulary
        text = vocabulary.decode_continuation((token,), skip_special_tokens=False)
        if self.job.is_chat:
            raw = vocabulary.bytes_of(token) if INCOMPLETE_CHARACTER in text else text.encode()
            return {"content": [{"token": text, "logprob": logprob, "bytes": list(raw), "top_logprobs": []}]}
        offset = self._text_offset
        self._text_offset += len(text)
        return {
            "tokens": [text],
            "token_logprobs": [logprob],
            "top_logprobs": [{text: logprob}],
            "text_offset": [offset],
        }
