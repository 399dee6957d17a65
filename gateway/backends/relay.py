"""The one HTTP backend. What differs between engines is in its dialect."""

import time
from collections.abc import AsyncGenerator, Mapping, Sequence

import msgspec

from gateway.backends.base import Backend, Call, Probe
from gateway.backends.dialects.openai import Dialect
from gateway.backends.failures import is_error, read_failure
from gateway.backends.transport import Response, Transport
from gateway.config.remote import HttpBackendConfig
from gateway.errors import BackendError, GatewayError
from gateway.wire.request import Request
from gateway.wire.sse import EventParser

_DESCRIPTION_TTL_S = 10  # models and their limits rarely change while an engine is up


class Relay(Backend):
    def __init__(self, config: HttpBackendConfig, dialect: type[Dialect], checkpoints: Mapping[str, str]) -> None:
        self._secrets = config.secrets
        self._transport = Transport(config)
        self._dialect = dialect(self._transport, config.url or "", checkpoints)
        self._description = Probe({})
        self._described_until = 0.0
        self.streams_only = dialect.streams_only
        self.warnings = self._dialect.warnings

    def objection(self, request: Request) -> str | None:
        return self._dialect.objection(request)

    async def probe(self) -> Probe:
        described_until, self._described_until = self._described_until, 0.0  # a failure outdates the description
        await self._dialect.ping()
        try:
            if time.monotonic() >= described_until:
                self._description = await self._dialect.describe()
                settled = not any(model.problem for model in self._description.models.values())
                described_until = time.monotonic() + _DESCRIPTION_TTL_S * settled
            probe = await self._dialect.observe(self._description)
        except (AttributeError, LookupError, TypeError, ValueError):  # an engine that describes itself another way
            probe = self._description = self._dialect.undescribed()
        self._described_until = described_until
        return probe

    async def send(self, call: Call) -> AsyncGenerator[Sequence[bytes], None]:
        await self._dialect.prepare(call)
        body = msgspec.json.encode(call.body)
        response = await self._transport.request(self._dialect.endpoints[call.endpoint], body, call.headers)
        try:
            if response.status != 200 or not call.stream or response.content_type == "application/json":
                document = await response.receive_all()
                if response.status != 200 or is_error(document):
                    raise self._failure(response, document, call)
                if call.stream:
                    raise BackendError("The backend answered a streamed request with a plain reply.")
                yield (document,)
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
                        await response.finish()
                        return
                if documents:
                    yield documents
                if not received:
                    return
        finally:
            response.release()

    async def close(self) -> None:
        await self._dialect.close()
        await self._transport.close()

    def _failure(self, response: Response, document: bytes, call: Call) -> GatewayError:
        error = read_failure(response.status, document, response.headers.get("retry-after"), self._secrets)
        if response.status == 404:
            self._described_until = 0.0
            advice = self._dialect.missing(call.body["model"]) if isinstance(error, BackendError) else ""
            error.message = f"{error.message} ({response.url}) {advice}".strip()
        return error
