"""A backend and a client in memory, so that dispatch and the fleet run without a socket."""

import asyncio
import json
from collections import deque

from gateway.backends.base import GeneratorBackend
from gateway.dispatch.dispatch import Dispatch
from gateway.errors import BackendError
from gateway.routing.job import Job
from gateway.wire.probe import Probe, ServedModel
from gateway.wire.request import parse_request
from tests.routing.support import chat

NEVER = object()  # In a script, the backend falls silent here.
USAGE = {"prompt_tokens": 7, "completion_tokens": 2, "prompt_tokens_details": {"cached_tokens": 3}}


def chunk(finish_reason=None, **delta):
    return {"id": "c", "choices": [{"index": 0, "delta": delta, "finish_reason": finish_reason}]}


ROLE = chunk(role="assistant")
HELLO = chunk(content="Hello")
STOP = chunk(finish_reason="stop")
WHOLE_STREAM = [ROLE, HELLO, STOP, {"id": "c", "choices": [], "usage": USAGE}]
WHOLE_REPLY = [
    {
        "id": "c",
        "choices": [{"index": 0, "message": {"role": "assistant", "content": "Hello"}, "finish_reason": "stop"}],
        "usage": USAGE,
    }
]


class MemoryBackend(GeneratorBackend):
    """Answers each call by the next of its scripts, and with "Hello" when there are none left.

    A script's steps are documents to send, errors to raise, events to wait for, or NEVER.
    """

    streams_only = False

    def __init__(self):
        self.scripts = deque()
        self.calls = []
        self.called = asyncio.Event()
        self.open_calls = 0
        self.start_error = None
        self.probe_error = None
        self.starts = 0
        self.closed = asyncio.Event()

    async def start(self):
        self.starts += 1
        if self.start_error:
            raise self.start_error

    async def probe(self):
        if self.probe_error:
            raise self.probe_error
        return Probe({"m": ServedModel()})

    async def generate(self, call):
        self.calls.append(call)
        self.called.set()
        default = WHOLE_STREAM if call.stream else WHOLE_REPLY
        self.open_calls += 1
        try:
            for step in self.scripts.popleft() if self.scripts else default:
                if isinstance(step, Exception):
                    raise step
                if step is NEVER:
                    await asyncio.Event().wait()
                elif isinstance(step, asyncio.Event):
                    await step.wait()
                else:
                    yield [json.dumps(step).encode()]
        finally:
            self.open_calls -= 1

    async def close(self):
        self.closed.set()


class MemoryClient:
    """One request. It cannot encode the word "garbled", and reads nothing if it is `stalled`."""

    def __init__(self, fleet, *, stalled=False, deadline_s=float("inf"), **fields):
        self.backends = []
        self.written = b""
        self._stalled = stalled
        job = Job(parse_request("chat/completions", chat(**fields), 0), deadline=fleet.router.clock() + deadline_s)
        self.dispatch = Dispatch(fleet, job, {"x-request-id": "r"}, self, find_prefix=lambda _demand: None)
        self.task = asyncio.ensure_future(self.dispatch.run())

    def attempt_began(self, target, queue_s, adjusted):
        self.backends.append(target.backend)

    def encode_reply(self, document):
        if b"garbled" in document:
            raise BackendError("It cannot be translated.")
        return document

    def encode_chunks(self, chunks):
        return self.encode_reply(b"".join(chunks))

    def encode_end(self):
        return b"END"

    def write(self, events):
        self.written += events
        return not self._stalled

    async def flush(self):
        await asyncio.Event().wait()
