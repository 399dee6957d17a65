"""Sends one request, and times its events as they arrive.

This uses `http.client` under gevent. `read1` returns what has arrived, however the reply is framed, where Locust's
`FastHttpUser` waits for a full buffer, and both of Locust's clients stop their clock at the headers.
"""

import time
from http import HTTPStatus
from http.client import HTTPException, HTTPResponse
from urllib.parse import urlsplit

import gevent
import msgspec

from loadtests.client.bad_replies import BadReply, ErrorReply
from loadtests.client.http import authorization
from loadtests.client.retrieval import RetrievalReply
from loadtests.client.stream import TimedReply
from loadtests.generator.connections import KeptConnections
from loadtests.records.measurement import Measurement
from loadtests.records.run import BenchTarget
from loadtests.workload.profile import Profile
from loadtests.workload.script import ScriptedTurn

PATHS = {"chat": "chat/completions", "embeddings": "embeddings", "rerank": "rerank"}
READ_BYTES = 64 * 1024
LENGTH_HINTS = ("ignore_eos", "min_tokens")  # These fields hold a reply to its length, but are not OpenAI's.


class BenchClient:
    def __init__(self, target: BenchTarget, profile: Profile, *, private: bool) -> None:
        """`private` means that the prompts are a user's own, so errors that may quote them are not stored."""
        url = urlsplit(f"{target.url}/{PATHS[profile.endpoint]}")
        self._path = url.path
        self._connections = KeptConnections(url)
        self._model = target.model
        self._profile = profile
        self._private = private
        self._headers = {"content-type": "application/json", "x-paceline-source": "bench"}
        if target.needs_key:
            self._headers |= authorization()
        self._send_hints = profile.fixed_output and profile.endpoint == "chat"

    def send(self, turn: ScriptedTurn, measurement: Measurement, due: float) -> str:
        """Fills in `measurement`, with times counted from `due` on the `perf_counter` clock, and returns the answer."""
        reply = self._reply_to(turn)
        hinted = self._send_hints
        body = self._body(turn)
        measurement.lag_s = round(max(0.0, time.perf_counter() - due), 6)
        try:
            try:
                self._exchange(body, reply, measurement, due)
            except ErrorReply as error:
                if not hinted or not _refuses_hints(measurement.status, error):
                    raise
                self._send_hints = False  # From now on, this server chooses the length of its replies.
                self._exchange(self._body(turn), reply, measurement, due)
            measurement.ok = True
        except BadReply as error:
            measurement.error = error.describe(private=self._private)
        except (OSError, HTTPException) as error:
            measurement.error = f"connection failed: {_cause(error)}"
        reply.measure(measurement, time.perf_counter() - due)
        return reply.answer

    def close(self) -> None:
        self._connections.close()

    def _body(self, turn: ScriptedTurn) -> bytes:
        body = {"model": self._model, **turn.fields}
        if self._profile.endpoint == "chat":
            body |= {
                "messages": turn.messages,
                "max_tokens": turn.output_tokens,
                "stream": True,
                "stream_options": {"include_usage": True},
            }
        if self._send_hints:
            body |= {"ignore_eos": True, "min_tokens": turn.output_tokens}
        return msgspec.json.encode(body | self._profile.body)

    def _reply_to(self, turn: ScriptedTurn) -> TimedReply | RetrievalReply:
        if self._profile.endpoint == "chat":
            return TimedReply()
        if self._profile.endpoint == "embeddings":
            return RetrievalReply(expected_results=len(turn.fields["input"]))
        return RetrievalReply(expected_results=1 if "top_n" in self._profile.body else len(turn.fields["documents"]))

    def _exchange(self, body: bytes, reply: TimedReply | RetrievalReply, measurement: Measurement, due: float) -> None:
        timeout_s = self._profile.timeout_s
        timeout = gevent.Timeout(timeout_s, BadReply(f"not done in {timeout_s:g} s"))
        with timeout, self._connections.borrow() as connection:
            connection.request("POST", self._path, body, self._headers)
            response = connection.getresponse()
            _read_headers(response, measurement)
            if response.status != HTTPStatus.OK:
                raise ErrorReply(f"HTTP {response.status}", response.read(READ_BYTES))
            while data := response.read1(READ_BYTES):
                reply.feed(data, time.perf_counter() - due)
            reply.end(time.perf_counter() - due)
            response.close()


def _refuses_hints(status: int | None, error: ErrorReply) -> bool:
    is_refusal = status in (HTTPStatus.BAD_REQUEST, HTTPStatus.UNPROCESSABLE_ENTITY)
    return is_refusal and any(hint in error.message for hint in LENGTH_HINTS)


def _cause(error: Exception) -> str:
    if isinstance(error, OSError) and error.strerror:
        return error.strerror
    return type(error).__name__


def _read_headers(response: HTTPResponse, measurement: Measurement) -> None:
    measurement.status = response.status
    measurement.request_id = response.getheader("x-request-id")
    measurement.model = response.getheader("x-paceline-model")
    measurement.variant = response.getheader("x-paceline-variant")
    measurement.backend = response.getheader("x-paceline-backend")
    if queue_ms := response.getheader("x-paceline-queue-ms"):
        measurement.queue_s = round(float(queue_ms) / 1000, 6)
