"""Turns a job's tokens into OpenAI's chunks."""

import secrets
import time
from typing import Any

import msgspec

from gateway.backends.openvino.messages import WorkerJob
from gateway.backends.openvino.worker.model import EncodedPrompt, LoadedModel
from gateway.backends.openvino.worker.output.parser import THINK_CLOSE, ReplyParser
from gateway.backends.openvino.worker.output.text import Detokenizer, split_at_marker


class JobReply:
    def __init__(self, job: WorkerJob, model: LoadedModel, label: str) -> None:
        self.job, self.chat = job, job.messages is not None
        self.chunks: list[bytes] = []
        self.dropped = False  # cancelled or failed: its choices are to be let go
        self._head = {
            "id": f"{'chatcmpl' if self.chat else 'cmpl'}-{secrets.token_hex(12)}",
            "object": "chat.completion.chunk" if self.chat else "text_completion",
            "created": int(time.time()),
            "model": label,
        }
        self._prompts = model.prompts(job)
        each = [prompt for prompt in self._prompts for _ in range(job.fields.n)]
        self.choices = [Choice(self, index, prompt, model) for index, prompt in enumerate(each)]

    @property
    def complete(self) -> bool:
        return all(choice.finished and choice.prompt.tokens is not None for choice in self.choices)

    def write(self, **fields: Any) -> None:
        self.chunks.append(msgspec.json.encode(self._head | fields))

    def write_usage(self) -> None:
        prompt = sum(prompt.tokens or 0 for prompt in self._prompts)
        completion = sum(choice.tokens for choice in self.choices)
        usage: dict[str, Any] = {
            "prompt_tokens": prompt,
            "completion_tokens": completion,
            "total_tokens": prompt + completion,
        }
        if self.chat:
            reasoning = sum(choice.reasoning_tokens for choice in self.choices)
            usage["completion_tokens_details"] = {"reasoning_tokens": reasoning}
        self.write(choices=[], usage=usage)


class Choice:
    """One sequence. It decides itself when it is finished, and the engine then lets it go."""

    def __init__(self, reply: JobReply, index: int, prompt: EncodedPrompt, model: LoadedModel) -> None:
        fields = self._fields = reply.job.fields
        self.reply, self.prompt = reply, prompt
        self.config = model.generation_config(reply.job, prompt, index)
        self.tokens = self.reasoning_tokens = 0
        self.finished = False
        self._index, self._model = index, model
        self._end_tokens = set(fields.stop_token_ids) if fields.ignore_eos else self.config.stop_token_ids
        self._detokenizer = Detokenizer(lambda ids: model.decode(ids, fields.skip_special_tokens))
        self._held = ""  # it may be the start of a stop string
        self._offset = len(prompt.text)
        self._opened = False
        self._parser = ReplyParser(
            thinking=prompt.thinking,
            may_think=model.template.thinks and not prompt.text.rstrip().endswith(THINK_CLOSE),
            functions=fields.functions,
            single_call=not fields.parallel_tool_calls,
        )

    @property
    def wanted(self) -> bool:
        return not (self.finished or self.reply.dropped)

    def add(self, token: int, logprob: float = 0) -> None:
        if not self.wanted:
            return
        self.tokens += 1
        self.reasoning_tokens += self._parser.thinking
        may_end = self.tokens > self._fields.min_tokens
        ends = may_end and token in self._end_tokens
        text = self._held + ("" if ends else self._detokenizer.add(token))
        text, stop, self._held = split_at_marker(text, self._fields.stop if may_end else ())
        if stop:
            self._write(text + stop * self._fields.include_stop_str_in_output, "stop", token, logprob)
        elif ends or self.tokens == (self._fields.max_tokens or self._model.context - (self.prompt.tokens or 0)):
            self._write(text + self._rest(), "stop" if ends else "length", token, logprob)
        else:
            self._write(text, None, token, logprob)

    def run_out(self) -> None:
        """The engine has no more tokens to give."""
        if self.wanted:
            self._write(self._rest(), "length")

    def _rest(self) -> str:
        return self._held + self._detokenizer.flush()

    def _write(self, text: str, reason: str | None, token: int | None = None, logprob: float = 0) -> None:
        choice: dict[str, Any] = {}
        if self.reply.chat:
            delta = self._parser.feed(text, last=reason is not None)
            if self._parser.done or (reason == "stop" and self._parser.calls):
                reason = "tool_calls"
            if not self._opened:
                self.reply.write(choices=[self._entry(delta={"role": "assistant", "content": ""})])
            choice["delta"] = delta
        else:
            choice["text"] = self.prompt.text + text if self._fields.echo and not self._opened else text
        self._opened, self.finished = True, reason is not None
        if token is not None and self._fields.return_token_ids:
            choice["token_ids"] = [token]
        if token is not None and self._fields.logprobs:
            choice["logprobs"] = self._logprobs(token, max(logprob, -9999.0))
        if reason or any(choice.values()):
            self.reply.write(choices=[self._entry(**choice, finish_reason=reason)])

    def _entry(self, **fields: Any) -> dict[str, Any]:
        return {"index": self._index, "logprobs": None, "finish_reason": None} | fields

    def _logprobs(self, token: int, logprob: float) -> dict[str, Any]:
        text = self._model.decode((token,), False)
        if self.reply.chat:
            raw = self._model.token_bytes.get(token, b"") if "\N{REPLACEMENT CHARACTER}" in text else text.encode()
            return {"content": [{"token": text, "logprob": logprob, "bytes": list(raw), "top_logprobs": []}]}
        offset, self._offset = self._offset, self._offset + len(text)
        return {
            "tokens": [text],
            "token_logprobs": [logprob],
            "top_logprobs": [{text: logprob}],
            "text_offset": [offset],
        }
