"""An engine that replies with whatever deltas a test gives it, and keeps the last request that it got."""

import msgspec

from gateway.wire.assemble import Assembler
from tests.support.fakes.server import Fake, Reply, as_json

USAGE = {
    "prompt_tokens": 30,
    "completion_tokens": 9,
    "total_tokens": 39,
    "prompt_tokens_details": {"cached_tokens": 20},
    "completion_tokens_details": {"reasoning_tokens": 4},
}


def call(index, arguments, name=None):
    """A tool call's delta: its first if it has a name."""
    head = {"id": f"call_{index}", "type": "function"} if name else {}
    function = {"arguments": arguments} | ({"name": name} if name else {})
    return {"tool_calls": [{"index": index, **head, "function": function}]}


def chunks_of(deltas, finish="stop", **last):
    head = {"id": "chatcmpl-1", "object": "chat.completion.chunk", "created": 1, "model": "m"}
    choices = [{"index": 0, "delta": delta} for delta in ({"role": "assistant"}, *deltas)]
    documents = [head | {"choices": [choice]} for choice in choices]
    if finish:
        documents.append(head | {"choices": [{"index": 0, "delta": {}, "finish_reason": finish, **last}]})
        documents.append(head | {"choices": [], "usage": USAGE})
    return [msgspec.json.encode(document) for document in documents]


def assembled(chunks):
    assembler = Assembler()
    assembler.add(chunks)
    return assembler.reply()


class ScriptedEngine(Fake):
    def __init__(self):
        super().__init__()
        self.body = None
        self.say({"content": "Hi"})

    def say(self, *deltas, **end):
        self._chunks = chunks_of(deltas, **end)
        self._refusal = None

    def refuse(self, status, message):
        self._refusal = as_json({"error": {"message": message}}, status)

    def answer(self, request):
        if request.method == "GET":
            return super().answer(request)
        self.body = request.body
        reply = self._refusal or self._scripted_reply()
        reply.headers["access-control-allow-origin"] = "https://engine.example"  # which the gateway must not pass on
        return reply

    def _scripted_reply(self):
        if self.body.get("stream"):
            return Reply(b"".join(b"data: %b\n\n" % chunk for chunk in self._chunks), content_type="text/event-stream")
        return Reply(assembled(self._chunks))
