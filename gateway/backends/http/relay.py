"""The one HTTP backend. What differs between engines is in its dialect."""

from collections.abc import AsyncGenerator, Mapping, Sequence

import msgspec

from gateway.backends.base import Backend, Call
from gateway.backends.failures import read_failure
from gateway.backends.http.dialects.openai import Dialect
from gateway.backends.http.hints import RefusedHints
from gateway.backends.http.prober import Prober
from gateway.backends.http.response import Response
from gateway.backends.http.transport import Transport
from gateway.config.remote import HttpBackendConfig
from gateway.errors import BackendError, GatewayError, HintsRefused, Unfit
from gateway.wire.assemble import as_chunk
from gateway.wire.chunks import is_error
from gateway.wire.probe import Probe
from gateway.wire.request import Request
from gateway.wire.sse import DONE_DATA, EventParser


class Relay(Backend):
    def __init__(self, config: HttpBackendConfig, dialect: type[Dialect], checkpoints: Mapping[str, str]) -> None:
        self._config = config
        self._transport = Transport(config)
        self._dialect = dialect(self._transport, config, checkpoints)
        self._prober = Prober(self._dialect, config.health.timeout_s)
        self._refused_hints = RefusedHints()
        self.streams_only = dialect.streams_only
        self.warnings = self._dialect.warnings

    def objection(self, request: Request) -> str | None:
        return self._dialect.objection(request)

    async def probe(self) -> Probe:
        try:
            return await self._prober.probe()
        except BackendError:  # A probe that only times out is cancelled, and that engine may just be busy.
            self._refused_hints.forget()  # The engine may come back as another version.
            raise

    async def send(self, call: Call) -> AsyncGenerator[Sequence[bytes], None]:
        await self._dialect.prepare(call)
        response = await self._post(call)
        if not call.stream or response.is_json():
            yield [await self._whole_reply(response, call)]
            return

        parser = EventParser()
        is_done = False
        try:
            while True:
                received = await response.receive()
                documents = parser.feed(received) if received else parser.flush()
                ending = _cut_at_ending(documents)
                if documents:
                    yield documents
                if ending == DONE_DATA:
                    is_done = True
                    return
                if ending is not None:
                    raise self._failure(response, ending, call)
                if not received:
                    return
        finally:
            response.release(nearly_complete=is_done)

    async def close(self) -> None:
        self._dialect.close()
        self._transport.close()

    async def _post(self, call: Call) -> Response:
        """Returns a 200. After HintsRefused, dispatch repeats the call, which then goes without the hints."""
        self._refused_hints.remove_from(call.body)
        url = self._dialect.endpoint_urls[call.endpoint]
        response = await self._transport.request(url, msgspec.json.encode(call.body), call.headers)
        if response.status == 200:
            return response
        error = self._failure(response, await response.receive_all(), call)
        if self._refused_hints.learn_from(error, call.body):
            raise HintsRefused(error.message, param=error.param)
        raise error

    async def _whole_reply(self, response: Response, call: Call) -> bytes:
        """A plain reply, which some servers give even when they are asked to stream."""
        document = await response.receive_all()
        if is_error(document):
            raise self._failure(response, document, call)
        return as_chunk(document) if call.stream else document

    def _failure(self, response: Response, document: bytes, call: Call) -> GatewayError:
        error = read_failure(response.status, document, response.header(b"retry-after"), self._config.secrets)
        if response.status == 404:
            return self._explain_not_found(error, call)
        return error

    def _explain_not_found(self, error: GatewayError, call: Call) -> GatewayError:
        """A 404 means a missing model, a wrong `url` in the config, or a route that this engine lacks."""
        url = self._dialect.endpoint_urls[call.endpoint]
        model_is_missing = isinstance(error, BackendError)
        if model_is_missing:
            self._prober.expire_description()
            remedy = self._dialect.remedy_for_missing(call.body["model"])
            return BackendError(f"{error.message} ({url}) {remedy}")
        if call.endpoint == "chat/completions" and not self._dialect.lists_models:
            return BackendError(f"{url} answers 404: correct the backend's `url`.")
        return Unfit(f"{error.message} ({url})")


def _cut_at_ending(documents: list[bytes]) -> bytes | None:
    """Returns the `[DONE]` or the error that ends a stream, if it is there, and leaves only the chunks before it."""
    for index, document in enumerate(documents):
        if document == DONE_DATA or is_error(document):
            del documents[index:]
            return document
    return None
