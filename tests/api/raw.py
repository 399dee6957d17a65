"""A client that writes and reads its own bytes, as slowly or as wrongly as a test likes."""

import json
import socket
from http.client import HTTPResponse


def chat_body(**fields):
    return json.dumps(
        {"model": "m", "messages": [{"role": "user", "content": "Hi"}], "max_tokens": 2} | fields
    ).encode()


def head(length, *fields, path="/v1/chat/completions"):
    framing = "transfer-encoding: chunked" if length is None else f"content-length: {length}"
    return "\r\n".join([f"POST {path} HTTP/1.1", "host: test", framing, *fields, "", ""]).encode()


class Client(socket.socket):
    def __init__(self, gateway):
        super().__init__()
        self.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 65536)
        self.settimeout(30)
        self.connect(("127.0.0.1", gateway.port))

    def chat(self, *fields, **body):
        self.sendall(head(len(raw := chat_body(**body)), *fields) + raw)
        return self

    def reply(self):
        reply = HTTPResponse(self)
        reply.begin()
        return reply
