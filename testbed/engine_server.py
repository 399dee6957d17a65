"""Serves the simulated engine of engine.py in OpenAI's format, on the real clock.

  python -m testbed.engine_server --port 8000 --step 0.02

Each field of `EngineOptions` is a flag. Two routes are there for tests and benchmarks:

  GET  /_log    every request so far (body, headers, outcome, token times), how many are open, the most that were,
                and how many prompt tokens were taken in and found in the cache
  POST /_set    changes any option while it runs, such as {"step": 0.05} or {"fault": "http500"}
"""

import argparse
import asyncio
import dataclasses
import json
import time
from typing import Any

import uvloop

from testbed.batching import batcher_for
from testbed.batching.base import Batcher, Step
from testbed.engine import BLOCK, EngineOptions, Generation
from testbed.engine_http import EngineRequest, IncomingConnection

FAULTS = [
    "none",
    # These strike before any output.
    "http400",
    "http500",
    "http429",
    "reset",  # The engine drops the connection.
    "hang",  # The engine never answers.
    "error-event",  # The engine puts an error inside an HTTP 200.
    "empty",  # The engine ends its reply at once, with nothing in it.
    # These strike after the first tokens.
    "cut",  # The engine drops the connection.
    "stall",  # The engine makes no more tokens until the fault is lifted.
    "truncate",  # The engine ends a stream with no finish reason.
    "late-error",  # The engine puts an error inside an HTTP 200.
]
_TOKENS_BEFORE_FAULT = 3
# The gauges give the running requests, the waiting requests and the share of the KV cache that is in use.
_GAUGE_NAMES = {
    "vllm": ("vllm:num_requests_running", "vllm:num_requests_waiting", "vllm:kv_cache_usage_perc"),
    "sglang": ("sglang:num_running_reqs", "sglang:num_queue_reqs", "sglang:token_usage"),
}
_DONE = b"data: [DONE]\n\n"
_compact_json = json.JSONEncoder(separators=(",", ":")).encode

LogEntry = dict[str, Any]


class ServedGeneration(Generation):
    """A generation that writes its tokens to a client."""

    def __init__(
        self, body: dict[str, Any], connection: IncomingConnection, opts: EngineOptions, log_entry: LogEntry
    ) -> None:
        super().__init__(body)
        self.log_entry = log_entry
        self._connection = connection
        self._opts = opts
        self._streamed = bool(body.get("stream"))
        self._wants_usage = bool((body.get("stream_options") or {}).get("include_usage"))
        self._common_fields = {"id": "chatcmpl-1", "created": 1, "model": opts.model}
        self._unsent = ""

    def begin(self) -> None:
        if self._streamed:
            self._connection.begin_stream()
            self._send_delta({"role": "assistant", "content": ""})

    def abandon(self) -> None:
        self.gone = True

    def fail(self) -> None:
        """Sends an error inside an HTTP 200."""
        error = {"error": {"message": "injected fault", "type": "InternalServerError", "code": 500}}
        if self._streamed:
            self._connection.send_chunk(b"data: %s\n\n%s" % (json.dumps(error).encode(), _DONE))
            self._connection.end_stream()
        else:
            self._connection.send_json(error)

    def advance(self) -> bool:
        """Makes one token, unless a fault strikes. Returns whether the generation is over."""
        if self.made >= _TOKENS_BEFORE_FAULT:
            match self._opts.fault:
                case "stall":
                    return False
                case "cut":
                    self._connection.reset()
                    return True
                case "truncate" if self._streamed:
                    self._connection.end_stream()
                    return True
                case "late-error":
                    self.fail()
                    return True

        self._unsent += f" w{self.made}"
        self.made += 1
        if self.made == 1:
            self.log_entry["first_token_at"] = time.time()
        is_last = self.made == self.want
        if self._streamed and (is_last or self.made % self._opts.tokens_per_chunk == 0):
            field = "reasoning" if self.made <= self._opts.reasoning_tokens else "content"
            self._send_delta({field: self._unsent})
            self._unsent = ""
        if is_last:
            self.finish()
        return is_last

    def finish(self) -> None:
        self.log_entry.update(outcome="done", cached=self.cached, last_token_at=time.time())
        if self._streamed:
            self._send_delta({}, self.reason)
            if self._wants_usage:
                self._send_event(choices=[], usage=self.usage())
            self._connection.send_chunk(_DONE)
            self._connection.end_stream()
        else:
            message = {"role": "assistant", "content": self._unsent}
            choice = {"index": 0, "message": message, "finish_reason": self.reason}
            reply = {**self._common_fields, "object": "chat.completion", "choices": [choice], "usage": self.usage()}
            self._connection.send_json(reply)

    def _send_delta(self, delta: dict[str, str], finish_reason: str | None = None) -> None:
        self._send_event(choices=[{"index": 0, "delta": delta, "finish_reason": finish_reason}])

    def _send_event(self, **fields: Any) -> None:
        event = _compact_json({**self._common_fields, "object": "chat.completion.chunk", **fields})
        self._connection.send_chunk(b"data: %s\n\n" % event.encode())


class SimulatedEngine:
    def __init__(self, opts: EngineOptions) -> None:
        self._opts = opts
        self._batcher: Batcher[ServedGeneration] = batcher_for(opts)
        self._has_work = asyncio.Event()
        self._log: list[LogEntry] = []
        self._peak_open = 0

    async def run(self) -> None:
        """Each step is timed from when the last was due to end, so that a late timer does not slow the engine."""
        batcher = self._batcher
        step_ends_at = time.monotonic()
        while True:
            for generation in (*batcher.running, *batcher.waiting):
                if generation.gone:
                    generation.log_entry["outcome"] = "aborted"
            step = batcher.next_step()
            if step is None:
                self._has_work.clear()
                await self._has_work.wait()
                step_ends_at = time.monotonic()
            else:
                step_ends_at += step.seconds
                await asyncio.sleep(max(0.0, step_ends_at - time.monotonic()))
                self._end_step(step)

    def _end_step(self, step: Step[ServedGeneration]) -> None:
        for generation in step.generations:
            # One that is gone stays until the next step, which logs it as aborted.
            if not generation.gone and generation.advance():
                self._batcher.release(generation)

    def handle(self, connection: IncomingConnection, request: EngineRequest) -> None:
        dialect = self._opts.dialect
        match request.path:
            case path if path.endswith("/v1/chat/completions"):
                self._chat(connection, request)
            case path if path.endswith("/v1/models"):
                connection.send_json({"object": "list", "data": [self._model_card()]})
            case "/health" | "/health_generate":
                connection.send(200, b"", b"text/plain")
            case "/ready" if dialect == "sglang":
                connection.send(200, b"", b"text/plain")
            case "/v1/loads" if dialect == "sglang":
                connection.send_json({"loads": [self._sglang_load()]})
            case "/version" if dialect == "vllm":
                connection.send_json({"version": "0.35.0"})
            case "/metrics" if dialect in _GAUGE_NAMES:
                connection.send(200, self._gauges().encode(), b"text/plain; version=0.0.4")
            case "/_log":
                connection.send_json(self._log_page())
            case "/_set":
                vars(self._opts).update(json.loads(request.body))
                connection.send_json({})
            case _:
                connection.send_error(404, "Not Found")

    def _chat(self, connection: IncomingConnection, request: EngineRequest) -> None:
        opts = self._opts
        body = json.loads(request.body)
        log_entry: LogEntry = {"at": time.time(), "outcome": "refused"}
        if opts.log:
            log_entry.update(body=body, headers=request.headers)
            self._log.append(log_entry)

        if body.get("model") != opts.model:
            connection.send_error(404, f"The model `{body.get('model')}` does not exist.")
        elif opts.fault == "http400":
            connection.send_error(400, "You must provide a chat template.")
        elif opts.fault == "http500":
            connection.send_error(500, "injected fault")
        elif opts.fault == "http429":
            connection.send_error(429, "injected fault", opts.retry_after)
        elif opts.fault == "reset":
            connection.reset()
        elif opts.fault != "hang":
            self._generate(connection, ServedGeneration(body, connection, opts, log_entry))

    def _generate(self, connection: IncomingConnection, generation: ServedGeneration) -> None:
        opts = self._opts
        if len(generation.words) + generation.want > opts.context:
            connection.send_error(400, f"This model's maximum context length is {opts.context} tokens.")
            return
        generation.begin()
        if opts.fault == "error-event":
            generation.fail()
            return
        if opts.fault == "empty":
            generation.finish()
            return

        generation.log_entry["outcome"] = "open"
        if opts.step:
            connection.on_close = generation.abandon
            self._batcher.waiting.append(generation)
            self._peak_open = max(self._peak_open, self._open_requests())
            self._has_work.set()
        else:
            while not generation.advance():
                pass

    def _open_requests(self) -> int:
        return len(self._batcher.running) + len(self._batcher.waiting)

    def _log_page(self) -> dict[str, Any]:
        return {
            "requests": self._log,
            "peak": self._peak_open,
            "open": self._open_requests(),
            "prompt_tokens": self._batcher.prompt_tokens,
            "cached_tokens": self._batcher.cached_tokens,
        }

    def _model_card(self) -> dict[str, Any]:
        opts = self._opts
        return {"id": opts.model, "object": "model", "owned_by": opts.dialect, "max_model_len": opts.context}

    def _sglang_load(self) -> dict[str, float]:
        gauges = self._batcher.gauges()
        return {
            "dp_rank": 0,
            "max_running_requests": self._opts.slots,
            "token_usage": gauges.cache_usage,
            "num_running_reqs": gauges.running,
            "num_waiting_reqs": gauges.waiting,
        }

    def _gauges(self) -> str:
        page = ""
        for name, value in zip(_GAUGE_NAMES[self._opts.dialect], self._batcher.gauges(), strict=True):
            page += f"# TYPE {name} gauge\n"
            page += f'{name}{{model_name="{self._opts.model}"}} {float(value)}\n'
        if self._opts.kv_tokens and self._opts.dialect == "vllm":
            blocks = self._opts.kv_tokens // BLOCK
            page += "# TYPE vllm:cache_config_info gauge\n"
            page += f'vllm:cache_config_info{{block_size="{BLOCK}",num_gpu_blocks="{blocks}"}} 1.0\n'
        return page


async def serve(port: int, opts: EngineOptions) -> None:
    engine = SimulatedEngine(opts)
    loop = asyncio.get_running_loop()
    await loop.create_server(lambda: IncomingConnection(engine.handle), "127.0.0.1", port, backlog=4096)
    await engine.run()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--port", type=int, required=True)
    choices = {"dialect": [*_GAUGE_NAMES, "plain"], "fault": FAULTS}
    for field in dataclasses.fields(EngineOptions):
        flag = "--" + field.name.replace("_", "-")
        parser.add_argument(flag, type=field.type, default=field.default, choices=choices.get(field.name))
    arguments = vars(parser.parse_args())
    port = arguments.pop("port")
    uvloop.run(serve(port, EngineOptions(**arguments)))


if __name__ == "__main__":
    main()
