"""The one HTTP backend. What differs between engines is in its dialect."""

from collections.abc import Iterable, Mapping
from dataclasses import replace

import msgspec

from gateway.backends.base import Backend, Call, Sink
from gateway.backends.failures import read_failure
from gateway.backends.http.dialects.openai import Dialect, Engine
from gateway.backends.http.events import EventStream
from gateway.backends.http.hints import RefusedHints
from gateway.backends.http.prober import Prober
from gateway.backends.http.response import Response
from gateway.backends.http.transport import Transport, redirected
from gateway.backends.http.wrong_url import url_mistake
from gateway.config.remote import HttpBackendConfig
from gateway.errors import BackendError, GatewayError, HintsRefused, OwnTrouble, Unfit
from gateway.wire.assemble import as_chunk
from gateway.wire.chunks import is_error
from gateway.wire.probe import Probe
from gateway.wire.request import Request


class Relay(Backend):
    def __init__(
        self, config: HttpBackendConfig, dialects: Iterable[type[Dialect]], checkpoints: Mapping[str, str]
    ) -> None:
        self._config = config
        self._transport = Transport(config)
        engine = Engine(self._transport, config, checkpoints)
        self._dialects: dict[str, Dialect] = {dialect.kind: dialect(engine) for dialect in dialects}
        self._prober = Prober(engine, self._dialects)
        self._refused_hints = RefusedHints()
        self._follow_prober()

    def _follow_prober(self) -> None:
        self._dialect = self._prober.dialect
        self.streams_only = self._dialect.streams_only
        self.warnings = self._dialect.warnings

    def objection(self, request: Request) -> str | None:
        return self._dialect.objection(request)

    async def probe(self) -> Probe:
        try:
            return await self._prober.probe()
        except OwnTrouble:
            raise
        except BackendError:  # A probe that only times out is cancelled, and that engine may just be busy.
            self._refused_hints.forget()  # The engine may come back as another version.
            raise
        finally:
            self._follow_prober()

    async def check(self) -> Probe:
        probe = await self.probe()
        if probe.listed is not None:
            return probe
        mistake = await url_mistake(self._transport, self._dialect.endpoint_urls["chat/completions"])
        return replace(probe, mistakes=[*probe.mistakes, mistake]) if mistake else probe

    async def send(self, call: Call, sink: Sink) -> None:
        await self._dialect.prepare(call)
        response = await self._post(call)
        if call.stream and not response.is_json():
            error = await EventStream(response, sink).relay()
            if error:
                raise self._failure(response, error, call)
        elif not sink.take([await self._whole_reply(response, call)]):
            await sink.drain()

    async def close(self) -> None:
        for dialect in self._dialects.values():
            dialect.close()
        self._transport.close()

    async def _post(self, call: Call) -> Response:
        """Returns a 200. After HintsRefused, dispatch repeats the call, which then goes without the hints."""
        self._refused_hints.remove_from(call.body)
        url = self._dialect.endpoint_urls[call.endpoint]
        response = await self._transport.request(url, msgspec.json.encode(call.body), call.headers)
        if response.status == 200:
            return response
        document = await response.receive_all()
        if location := response.redirects_to():
            raise redirected(url, response.status, location)
        error = self._failure(response, document, call)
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
