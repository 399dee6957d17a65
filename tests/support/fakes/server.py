"""A small HTTP server in a thread of the test's process, and the replies that fakes are made of."""

import contextlib
import json
import select
import socket
import threading
from collections.abc import Iterable
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

USAGE = {"prompt_tokens": 7, "completion_tokens": 2, "total_tokens": 9}


@dataclass
class Received:
    method: str
    path: str  # with its query
    headers: dict
    raw: bytes
    connection: socket.socket
    reused: bool  # the connection has carried a request before

    @property
    def body(self):
        return json.loads(self.raw) if self.raw else {}

    @property
    def abandoned(self):
        """The caller has closed the connection."""
        with contextlib.suppress(OSError, ValueError):
            readable, _, _ = select.select([self.connection], [], [], 0)
            return bool(readable) and not self.connection.recv(1, socket.MSG_PEEK)
        return True


@dataclass
class Reply:
    body: bytes | Iterable[bytes]  # pieces are sent one by one, as chunks
    status: int = 200
    content_type: str = "application/json"
    headers: dict = field(default_factory=dict)


def as_json(value, status=200, **headers):
    return Reply(json.dumps(value).encode(), status, headers=headers)


def as_text(text, status=200):
    return Reply(text.encode(), status, "text/plain")


def as_events(documents, done=True):
    def pieces():
        for document in documents:
            yield b"data: %s\n\n" % json.dumps(document).encode()
        if done:
            yield b"data: [DONE]\n\n"

    return Reply(pieces(), content_type="text/event-stream")


def chunk(delta, finish_reason=None, **fields):
    choice = {"index": 0, "delta": delta, "finish_reason": finish_reason}
    return {"id": "c-1", "object": "chat.completion.chunk", "created": 1, "model": "m", "choices": [choice], **fields}


def chat_reply(request, finish_reason="stop", **message):
    """A reply in OpenAI's shape, streamed if the request asks for that."""
    message = {"role": "assistant", **(message or {"content": "Hello"})}
    if request.body.get("stream"):
        return as_events([chunk(message), chunk({}, finish_reason), chunk({}, choices=[], usage=USAGE)])
    choice = {"index": 0, "message": message, "finish_reason": finish_reason}
    return as_json(chunk({}, object="chat.completion", choices=[choice], usage=USAGE))


class Fake:
    """Answers with `routes[path](request)` if a test has set one, else with `answer`. None drops the connection."""

    def __init__(self, tls=None):
        self.received = []
        self.routes = {}
        self._server = _Server(("127.0.0.1", 0), _Handler)
        self._server.fake = self
        if tls:
            self._server.socket = tls.wrap_socket(self._server.socket, server_side=True, do_handshake_on_connect=False)
        self.url = f"{'https' if tls else 'http'}://127.0.0.1:{self._server.server_port}"

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, args=(0.02,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self._server.shutdown()
        self._server.server_close()

    @property
    def posts(self):
        return [request for request in self.received if request.method == "POST"]

    def answer(self, request):
        """The least that an engine can be: it lists the model `m`, and chats."""
        if request.path.endswith("/v1/models"):
            return as_json({"object": "list", "data": [{"id": "m", "object": "model"}]})
        if request.path.endswith("/v1/chat/completions"):
            return chat_reply(request)
        return as_json({"detail": "Not Found"}, 404)


class _Server(ThreadingHTTPServer):
    request_queue_size = 256


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    reused = False

    def handle(self):
        with contextlib.suppress(OSError):  # the caller left, or failed the TLS handshake
            super().handle()

    def do_GET(self):
        fake = self.server.fake
        headers = {name.lower(): value for name, value in self.headers.items()}
        raw = self.rfile.read(int(headers.get("content-length", 0)))
        request = Received(self.command, self.path, headers, raw, self.connection, self.reused)
        self.reused = True
        fake.received.append(request)
        if reply := fake.routes.get(self.path, fake.answer)(request):
            self._send(reply)
        else:
            self.close_connection = True

    do_POST = do_GET

    def _send(self, reply):
        whole = isinstance(reply.body, bytes)
        framing = {"content-length": len(reply.body)} if whole else {"transfer-encoding": "chunked"}
        self.send_response(reply.status)
        for name, value in {"content-type": reply.content_type, **framing, **reply.headers}.items():
            self.send_header(name.replace("_", "-"), value)
        self.end_headers()
        if whole:
            self.wfile.write(reply.body)
            return
        for piece in reply.body:
            self.wfile.write(b"%x\r\n%s\r\n" % (len(piece), piece))
        self.wfile.write(b"0\r\n\r\n")

    def log_message(self, *_):
        pass
