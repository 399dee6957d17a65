"""Sends one streamed chat request and times its events as they arrive.

This uses `http.client` under gevent. `read1` returns what has arrived, however the reply is framed, where Locust's
`FastHttpUser` waits for a full buffer, and both of Locust's clients stop their clock at the headers.
"""

import http.client
import ssl
import time
from typing import Any
from urllib.parse import urlsplit

import gevent
import msgspec
from urllib3.util import wait_for_read

from loadtests.client.bad_replies import BadReply, ErrorReply
from loadtests.client.http import authorization
from loadtests.client.stream import TimedReply
from loadtests.records.measurement import Measurement
from loadtests.records.run import BenchTarget
from loadtests.workload.profile import Profile
from loadtests.workload.prompts import Message

IDLE_LIMIT_S = 2  # engines close a connection after 5 s
LENGTH_HINTS = ("ignore_eos", "min_tokens")


class ChatClient:
    def __init__(self, target: BenchTarget, profile: Profile, *, private: bool) -> None:
        self._target, self._profile, self._private = target, profile, private
        self._url = urlsplit(f"{target.url}/chat/completions")
        self._tls = ssl.create_default_context() if self._url.scheme == "https" else None
        self._headers = {"content-type": "application/json", "x-paceline-source": "bench"}
        if target.needs_key:
            self._headers |= authorization()
        self._send_hints = profile.fixed_output
        self._idle: list[tuple[http.client.HTTPConnection, float]] = []

    def chat(self, messages: list[Message], record: Measurement, due: float) -> str:
        """Fills in `record`, with times counted from `due` on the `perf_counter` clock, and returns the answer."""
        reply, hinted = TimedReply(), self._send_hints
        body = self._body(messages, record.max_tokens)
        record.lag_s = round(max(0.0, time.perf_counter() - due), 6)
        try:
            with gevent.Timeout(self._profile.timeout_s, BadReply(f"not done in {self._profile.timeout_s:g} s")):
                self._exchange(body, reply, record, due)
            record.ok = True
        except BadReply as error:
            if hinted and record.status in (400, 422) and any(hint in str(error) for hint in LENGTH_HINTS):
                self._send_hints, lag_s = False, record.lag_s  # a strict server: let it choose the length
                answer = self.chat(messages, record, due)
                record.lag_s = lag_s
                return answer
            record.error = error.describe(private=self._private)
        except (OSError, http.client.HTTPException) as error:
            record.error = f"connection failed: {getattr(error, 'strerror', None) or type(error).__name__}"
        reply.measure(record, time.perf_counter() - due)
        return reply.answer

    def close(self) -> None:
        while self._idle:
            self._idle.pop()[0].close()

    def _body(self, messages: list[Message], tokens: int) -> bytes:
        body: dict[str, Any] = {"model": self._target.model, "messages": messages, "max_tokens": tokens}
        body |= {"stream": True, "stream_options": {"include_usage": True}}
        if self._send_hints:
            body |= {"ignore_eos": True, "min_tokens": tokens}
        return msgspec.json.encode(body | self._profile.body)

    def _exchange(self, body: bytes, reply: TimedReply, record: Measurement, due: float) -> None:
        connection = self._connection()
        try:
            connection.request("POST", self._url.path, body, self._headers)
            response = connection.getresponse()
            _read_headers(response, record)
            if response.status != 200:
                raise ErrorReply(f"HTTP {response.status}", response.read(65536))
            while data := response.read1(65536):
                reply.feed(data, time.perf_counter() - due)
            reply.end(time.perf_counter() - due)
            response.close()
        except BaseException:
            connection.close()
            raise
        self._idle.append((connection, time.perf_counter()))

    def _connection(self) -> http.client.HTTPConnection:
        while self._idle:
            connection, since = self._idle.pop()
            fresh = time.perf_counter() - since < IDLE_LIMIT_S
            if fresh and connection.sock and not wait_for_read(connection.sock, timeout=0):  # readable means closed
                return connection
            connection.close()
        if self._tls:
            return http.client.HTTPSConnection(self._url.netloc, context=self._tls)
        return http.client.HTTPConnection(self._url.netloc)


def _read_headers(response: http.client.HTTPResponse, record: Measurement) -> None:
    record.status = response.status
    record.request_id = response.getheader("x-request-id")
    record.model = response.getheader("x-paceline-model")
    record.variant = response.getheader("x-paceline-variant")
    record.backend = response.getheader("x-paceline-backend")
    if queue_ms := response.getheader("x-paceline-queue-ms"):
        record.queue_s = round(float(queue_ms) / 1000, 6)
