"""A simulated OpenAI-style engine whose timing is known exactly.

It batches continuously: each step costs `step + per_seq * batch` plus the prefill of the prompt
words that its prefix cache lacks. One word is one token. With no options it answers at once.
It writes exactly `max_tokens` tokens; without that, or with a huge one, a heavy-tailed number set by the prompt.

  GET  /_log    every request so far (body, headers, outcome, token times) and the peak concurrency
  POST /_set    change any option while it runs, e.g. {"step": 0.05} or {"fault": "http500"}
"""

import argparse
import asyncio
import json
import random
import time
from collections import OrderedDict, deque

import httptools
import uvloop

BLOCK = 16
UNLIMITED = 30_000  # a `max_tokens` that clients send to mean no limit
FAULTS = ["none", "http500", "http429", "reset", "hang", "cut", "stall", "error-event", "truncate", "late-error"]
SSE_HEAD = b"HTTP/1.1 200 OK\r\ncontent-type: text/event-stream\r\ntransfer-encoding: chunked\r\n\r\n"


def words_of(body):
    if "prompt" in body:
        return str(body["prompt"]).split()
    words = []
    for message in body["messages"]:
        content = message.get("content") or ""
        if isinstance(content, list):
            content = " ".join(part.get("text", "") for part in content)
        words += content.split()
    return words


class Generation:
    """What the engine will do for one request."""

    def __init__(self, body):
        self.words = words_of(body)
        limit = body.get("max_completion_tokens") or body.get("max_tokens")
        if limit and limit < UNLIMITED:
            self.want, self.reason = limit, "length"
        else:
            length = int(random.Random(str(self.words[-8:])).lognormvariate(3.7, 0.6))
            self.want, self.reason = 1 + min(250, length), "stop"
        self.made = self.cached = 0

    def usage(self):
        return {
            "prompt_tokens": len(self.words),
            "completion_tokens": self.made,
            "total_tokens": len(self.words) + self.made,
            "prompt_tokens_details": {"cached_tokens": self.cached},
        }


class Batcher:
    """The engine's timing, apart from any clock or socket. It drops generations that are `gone`."""

    def __init__(self, opts):
        self.opts = opts
        self.waiting, self.running = deque(), []
        self.cache = OrderedDict()

    def begin_step(self):
        """Admits what fits, and returns the seconds until each running generation has one more token; None if idle."""
        self.running = [one for one in self.running if not one.gone]
        self.waiting = deque(one for one in self.waiting if not one.gone)
        prefill = 0.0
        while self.waiting and len(self.running) < self.opts.slots and prefill < self.opts.step + 0.1:
            self.running.append(self.waiting.popleft())
            prefill += self.prefill_seconds(self.running[-1])
        return prefill + self.opts.step + self.opts.per_seq * len(self.running) if self.running else None

    def prefill_seconds(self, job):
        key, matching = 0, True
        for start in range(0, len(job.words) - BLOCK + 1, BLOCK):
            key = hash((key, *job.words[start : start + BLOCK]))
            matching = matching and key in self.cache
            job.cached += BLOCK * matching
            self.cache[key] = None
            self.cache.move_to_end(key)
        while len(self.cache) * BLOCK > self.opts.cache_tokens:
            self.cache.popitem(last=False)
        return (len(job.words) - job.cached) / self.opts.prefill_rate if self.opts.prefill_rate else 0.0


class Job(Generation):
    def __init__(self, conn, body, opts, entry):
        super().__init__(body)
        self.conn, self.opts, self.entry = conn, opts, entry
        self.stream = bool(body.get("stream"))
        self.wants_usage = bool((body.get("stream_options") or {}).get("include_usage"))
        self.unsent = ""
        self.head = {"id": "chatcmpl-1", "created": 1, "model": opts.model}

    @property
    def gone(self):
        return self.conn.closed

    def event(self, **fields):
        data = json.dumps({**self.head, "object": "chat.completion.chunk", **fields}, separators=(",", ":"))
        self.conn.chunk(b"data: %s\n\n" % data.encode())

    def delta(self, delta, finish=None):
        self.event(choices=[{"index": 0, "delta": delta, "finish_reason": finish}])

    def open(self):
        if self.stream:
            self.conn.write(SSE_HEAD)
            self.delta({"role": "assistant", "content": ""})

    def fail(self):
        """An error inside an HTTP 200."""
        error = {"error": {"message": "injected fault", "type": "InternalServerError", "code": 500}}
        if not self.stream:
            return self.conn.json(200, error)
        self.conn.chunk(b"data: %s\n\ndata: [DONE]\n\n" % json.dumps(error).encode())
        return self.conn.chunk(b"")

    def advance(self):
        """Produce one token. Returns whether the job is over."""
        if self.made >= 3 and self.opts.fault == "cut":
            self.conn.transport.abort()
            return True
        if self.made >= 3 and self.opts.fault == "stall":
            return False
        if self.made >= 3 and self.opts.fault == "truncate" and self.stream:
            self.conn.chunk(b"")
            return True
        if self.made >= 3 and self.opts.fault == "late-error":
            self.fail()
            return True
        self.unsent += f" w{self.made}"
        self.made += 1
        if self.made == 1:
            self.entry["first_token_at"] = time.time()
        if self.stream and (self.made % self.opts.tokens_per_chunk == 0 or self.made == self.want):
            thinking = self.made <= self.opts.reasoning_tokens
            self.delta({"reasoning" if thinking else "content": self.unsent})
            self.unsent = ""
        if self.made == self.want:
            self.finish()
        return self.made == self.want

    def finish(self):
        usage = self.usage()
        self.entry.update(outcome="done", cached=self.cached, last_token_at=time.time())
        if not self.stream:
            message = {"role": "assistant", "content": self.unsent}
            choice = {"index": 0, "message": message, "finish_reason": self.reason}
            return self.conn.json(200, {**self.head, "object": "chat.completion", "choices": [choice], "usage": usage})
        self.delta({}, self.reason)
        if self.wants_usage:
            self.event(choices=[], usage=usage)
        self.conn.chunk(b"data: [DONE]\n\n")
        self.conn.chunk(b"")
        return None


class Engine(Batcher):
    def __init__(self, opts):
        super().__init__(opts)
        self.wake = asyncio.Event()
        self.log, self.peak = [], 0

    def submit(self, conn, body):
        opts = self.opts
        entry = {"at": time.time(), "outcome": "refused"}
        if opts.log:
            entry.update(body=body, headers=conn.headers)
            self.log.append(entry)
        if body.get("model") != opts.model:
            return conn.error(404, f"The model `{body.get('model')}` does not exist.")
        if opts.fault in ("http500", "http429"):
            return conn.error(int(opts.fault[4:]), "injected fault")
        if opts.fault == "reset":
            return conn.transport.abort()
        if opts.fault == "hang":
            return None
        job = Job(conn, body, opts, entry)
        if len(job.words) + job.want > opts.context:
            return conn.error(400, f"This model's maximum context length is {opts.context} tokens.")
        if opts.fault == "error-event":
            job.open()
            return job.fail()
        entry["outcome"] = "open"
        job.open()
        if not opts.step:
            while not job.advance():
                pass
            return None
        self.waiting.append(job)
        self.peak = max(self.peak, len(self.waiting) + len(self.running))
        self.wake.set()
        return None

    async def run(self):
        clock = time.monotonic()
        while True:
            for job in (*self.running, *self.waiting):
                if job.gone:
                    job.entry["outcome"] = "aborted"
            if (seconds := self.begin_step()) is None:
                self.wake.clear()
                await self.wake.wait()
                clock = time.monotonic()
                continue
            clock += seconds
            await asyncio.sleep(max(0.0, clock - time.monotonic()))
            self.running = [job for job in self.running if job.gone or not job.advance()]

    def kv_use(self):
        return 0.5 * len(self.running) / self.opts.slots

    def metrics(self):
        names = {
            "vllm": ("vllm:num_requests_running", "vllm:num_requests_waiting", "vllm:kv_cache_usage_perc"),
            "sglang": ("sglang:num_running_reqs", "sglang:num_queue_reqs", "sglang:token_usage"),
        }[self.opts.dialect]
        values = len(self.running), len(self.waiting), self.kv_use()
        label = f'{{model_name="{self.opts.model}"}}'
        return "".join(
            f"# TYPE {name} gauge\n{name}{label} {float(value)}\n" for name, value in zip(names, values, strict=True)
        )


class Connection(asyncio.Protocol):
    def __init__(self, engine):
        self.engine, self.closed = engine, False
        self.parser = httptools.HttpRequestParser(self)
        self.pending = None

    def connection_made(self, transport):
        self.transport = transport

    def connection_lost(self, exc):
        self.closed = True

    def data_received(self, data):
        self.pending = []
        self.parser.feed_data(data)
        pending, self.pending = self.pending, None
        self.write(b"".join(pending))

    def on_message_begin(self):
        self.url, self.body, self.headers = b"", [], {}

    def on_url(self, url):
        self.url += url

    def on_header(self, name, value):
        self.headers[name.decode().lower()] = value.decode("latin-1")

    def on_body(self, body):
        self.body.append(body)

    def on_message_complete(self):
        engine, opts = self.engine, self.engine.opts
        path = self.url.decode().split("?")[0]
        if path.endswith("/v1/chat/completions"):
            engine.submit(self, json.loads(b"".join(self.body)))
        elif path.endswith("/v1/models"):
            card = {"id": opts.model, "object": "model", "owned_by": opts.dialect, "max_model_len": opts.context}
            self.json(200, {"object": "list", "data": [card]})
        elif path in ("/health", "/health_generate") or (path == "/ready" and opts.dialect == "sglang"):
            self.reply(200, b"", b"text/plain")
        elif path == "/version" and opts.dialect == "vllm":
            self.json(200, {"version": "0.35.0"})
        elif path == "/v1/loads" and opts.dialect == "sglang":
            load = {"num_running_reqs": len(engine.running), "num_waiting_reqs": len(engine.waiting)}
            self.json(
                200,
                {"loads": [{"dp_rank": 0, "max_running_requests": opts.slots, "token_usage": engine.kv_use(), **load}]},
            )
        elif path == "/metrics" and opts.dialect != "plain":
            self.reply(200, engine.metrics().encode(), b"text/plain; version=0.0.4")
        elif path == "/_log":
            self.json(
                200, {"requests": engine.log, "peak": engine.peak, "open": len(engine.running) + len(engine.waiting)}
            )
        elif path == "/_set":
            vars(opts).update(json.loads(b"".join(self.body)))
            self.json(200, {})
        else:
            self.error(404, "Not Found")

    def write(self, data):
        if self.pending is not None:
            self.pending.append(data)
        elif data and not self.transport.is_closing():
            self.transport.write(data)

    def chunk(self, data):
        self.write(b"%x\r\n%s\r\n" % (len(data), data))

    def reply(self, status, body, kind):
        head = b"HTTP/1.1 %d -\r\ncontent-type: %s\r\ncontent-length: %d\r\n" % (status, kind, len(body))
        if status == 429 and self.engine.opts.retry_after:
            head += b"retry-after: %d\r\n" % self.engine.opts.retry_after
        self.write(head + b"\r\n" + body)

    def json(self, status, value):
        self.reply(status, json.dumps(value).encode(), b"application/json")

    def error(self, status, message):
        self.json(status, {"error": {"message": message, "type": "error", "param": None, "code": status}})


def parser():
    cli = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    cli.add_argument("--port", type=int)
    cli.add_argument("--model", default="m")
    cli.add_argument("--dialect", choices=["vllm", "sglang", "plain"], default="vllm")
    cli.add_argument("--slots", type=int, default=4096)
    cli.add_argument("--step", type=float, default=0.0, help="seconds per decode step")
    cli.add_argument("--per-seq", type=float, default=0.0, help="extra seconds per step for each running request")
    cli.add_argument("--prefill-rate", type=float, default=0.0, help="prompt tokens per second")
    cli.add_argument("--cache-tokens", type=int, default=0)
    cli.add_argument("--context", type=int, default=131072)
    cli.add_argument("--tokens-per-chunk", type=int, default=1)
    cli.add_argument("--reasoning-tokens", type=int, default=0)
    cli.add_argument("--fault", choices=FAULTS, default="none")
    cli.add_argument("--retry-after", type=int, default=0, help="seconds, sent with a 429")
    cli.add_argument("--log", type=int, default=0, help="1 keeps every request for /_log")
    return cli


def options(**changes):
    return parser().parse_args([], argparse.Namespace(**changes))


async def main():
    engine = Engine(parser().parse_args())
    await asyncio.get_running_loop().create_server(
        lambda: Connection(engine), "127.0.0.1", engine.opts.port, backlog=4096
    )
    await engine.run()


if __name__ == "__main__":
    uvloop.run(main())
