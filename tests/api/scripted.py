"""An engine that replies with whatever deltas a test gives it, and keeps the requests that it got."""

import contextlib
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import msgspec

from gateway.wire.assemble import Assembler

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


class ScriptedEngine(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.body = None
        self.say({"content": "Hi"})
        threading.Thread(target=self.serve_forever, args=(0.05,), daemon=True).start()

    def say(self, *deltas, **end):
        self.chunks, self.refusal = chunks_of(deltas, **end), None

    def refuse(self, status, message):
        self.refusal = status, message


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.reply(200, b'{"data": [{"id": "m"}]}')

    def do_POST(self):
        engine = self.server
        engine.body = json.loads(self.rfile.read(int(self.headers["content-length"])))
        if engine.refusal:
            status, message = engine.refusal
            self.reply(status, json.dumps({"error": {"message": message}}).encode())
        elif engine.body.get("stream"):
            self.reply(200, b"".join(b"data: %b\n\n" % chunk for chunk in engine.chunks), "text/event-stream")
        else:
            self.reply(200, assembled(engine.chunks))

    def reply(self, status, body, kind="application/json"):
        self.send_response(status)
        self.send_header("content-type", kind)
        self.send_header("content-length", str(len(body)))
        self.send_header("access-control-allow-origin", "https://engine.example")
        self.end_headers()
        with contextlib.suppress(ConnectionError):
            self.wfile.write(body)

    def log_message(self, *_):
        pass
