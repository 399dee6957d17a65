"""The one HTTP backend. What differs between engines is in its dialect."""

import asyncio
import contextlib
import re
import time
from collections.abc import AsyncGenerator, Mapping, Sequence
from dataclasses import replace

import msgspec

from gateway.backends.base import Backend, Call, Probe
from gateway.backends.failures import read_failure
from gateway.backends.http.connection import Response
from gateway.backends.http.dialects.openai import Dialect
from gateway.backends.http.transport import Transport
from gateway.config.remote import HttpBackendConfig
from gateway.errors import BackendError, ClientError, GatewayError, Unfit
from gateway.wire.assemble import as_chunk
from gateway.wire.chunks import is_error
from gateway.wire.request import LENGTH_HINTS, Request
from gateway.wire.sse import EventParser

_DESCRIPTION_TTL_S = 10  # models and their limits rarely change while an engine is up
_LOAD_PATIENCE_S = 2  # load figures come from an engine's scheduler, which a long prefill holds up
_UNKNOWN_FIELD = re.compile(r"unexpected|unrecogni[sz]ed|unknown|unsupported|not permitted", re.IGNORECASE)


class Relay(Backend):
    def __init__(self, config: HttpBackendConfig, dialect: type[Dialect], checkpoints: Mapping[str, str]) -> None:
        self._config = config
        self._transport = Transport(config)
        self._dialect = dialect(self._transport, config, checkpoints)
        self._description = self._latest = Probe({})
        self._described_until = 0.0
        self.streams_only = dialect.streams_only
        self.warnings = self._dialect.warnings

    def objection(self, request: Request) -> str | None:
        return self._dialect.objection(request)

    async def probe(self) -> Probe:
        began = time.monotonic()
        described_until, self._described_until = self._described_until, 0.0  # a failure outdates the description
        await self._dialect.ping()
        if began >= described_until:
            self._description = await self._dialect.describe()
            settled = not any(model.problem for model in self._description.models.values())
            described_until = began + _DESCRIPTION_TTL_S * settled
        self._described_until = described_until

        left_s = began + self._config.health.timeout_s - time.monotonic()
        self._latest = replace(self._description, slots=self._description.slots or self._latest.slots)
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(min(_LOAD_PATIENCE_S, left_s / 2)):
                self._latest = await self._dialect.observe(self._description)
        return self._latest

    async def send(self, call: Call) -> AsyncGenerator[Sequence[bytes], None]:
        await self._dialect.prepare(call)
        response = await self._post(call)
        done = False
        try:
            if not call.stream or response.headers.get(b"content-type", b"").startswith(b"application/json"):
                document = await response.receive_all()
                if is_error(document):
                    raise self._failure(response, document, call)
                yield (as_chunk(document) if call.stream else document,)
                return
            parser = EventParser()
            while True:
                received = await response.receive()
                documents = parser.feed(received) if received else parser.flush()
                for index, document in enumerate(documents):
                    if document == b"[DONE]" or is_error(document):
                        if index:
                            yield documents[:index]
                        if document != b"[DONE]":
                            raise self._failure(response, document, call)
                        done = True
                        return
                if documents:
                    yield documents
                if not received:
                    return
        finally:
            response.release(nearly_complete=done)

    async def close(self) -> None:
        await self._dialect.close()
        await self._transport.close()

    async def _post(self, call: Call) -> Response:
        """Returns a 200. A server that refuses fields it does not know is asked again without the hints."""
        url = self._dialect.endpoints[call.endpoint]
        response = await self._transport.request(url, msgspec.json.encode(call.body), call.headers)
        if response.status == 200:
            return response
        error = self._failure(response, await response.receive_all(), call)
        hints = call.body.keys() & LENGTH_HINTS
        names_a_hint = isinstance(error, ClientError) and any(name in error.message for name in hints)
        if names_a_hint and _UNKNOWN_FIELD.search(error.message):
            return await self._post(replace(call, body={name: call.body[name] for name in call.body.keys() - hints}))
        raise error

    def _failure(self, response: Response, document: bytes, call: Call) -> GatewayError:
        error = read_failure(response.status, document, response.header(b"retry-after"), self._config.secrets)
        if response.status != 404:
            return error
        url = self._dialect.endpoints[call.endpoint]
        if isinstance(error, BackendError):
            self._described_until = 0.0
            return BackendError(f"{error.message} ({url}) {self._dialect.missing(call.body['model'])}")
        if call.endpoint == "chat/completions" and not self._dialect.lists_models:
            return BackendError(f"{url} answers 404: correct the backend's `url`.")
        return Unfit(f"{error.message} ({url})")
