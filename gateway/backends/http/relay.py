"""The one HTTP backend. What differs between engines is in its dialect."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

from gateway.backends.base import Backend, Call, Sink
from gateway.backends.failures import read_failure
from gateway.backends.http.dialects.openai import Dialect, RemoteEngine
from gateway.backends.http.events import EventStream
from gateway.backends.http.hints import RefusedHints
from gateway.backends.http.prober import Prober
from gateway.backends.http.response import Response
from gateway.backends.http.transport import Transport
from gateway.backends.http.wrong_url import url_mistake
from gateway.config.remote import HttpBackendConfig
from gateway.errors import BackendError, GatewayError, HintsRefused, ModelUnavailable, OwnTrouble, Unfit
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
        engine = RemoteEngine(self._transport, config, checkpoints)
        self._dialects: dict[str, Dialect] = {dialect.kind: dialect(engine) for dialect in dialects}
        self._prober = Prober(engine, self._dialects)
        self._refused_hints = RefusedHints()

    @property
    def streams_only(self) -> bool:
        return self._dialect.streams_only

    @property
    def warnings(self) -> Sequence[str]:
        return self._dialect.warnings

    @property
    def _dialect(self) -> Dialect:
        return self._prober.dialect

    def objection(self, request: Request) -> str | None:
        return self._dialect.objection(request)

    async def probe(self) -> Probe:
        try:
            return await self._prober.probe()
        except OwnTrouble:
            raise
        except BackendError:  # A probe that only times out is cancelled, and that engine may just be busy.
            self._refused_hints.forget()  # The engine may come back as another version.
            self._dialect.engine_went_down()
            raise

    async def check(self) -> Probe:
        probe = await self.probe()
        if probe.listed is not None or probe.mistakes:
            return probe
        mistake = await url_mistake(self._transport, self._dialect.endpoint_urls["chat/completions"])
        return replace(probe, mistakes=[mistake], warnings=()) if mistake else probe

    async def send(self, call: Call, sink: Sink) -> None:
        dialect = self._dialect  # A call keeps its dialect, whatever a probe finds meanwhile.
        await dialect.prepare(call)
        await dialect.carry(call, sink, self._round_trip)

    async def close(self) -> None:
        for dialect in self._dialects.values():
            dialect.close()
        self._transport.close()

    async def _round_trip(self, dialect: Dialect, call: Call, sink: Sink) -> None:
        response = await self._post(dialect, call)
        if call.stream and not response.is_json():
            error = await EventStream(response, sink, dialect.stream_parser(call)).relay()
            if error:
                raise self._failure(dialect, call, response, error)
        elif not sink.take([await self._whole_reply(dialect, call, response)]):
            await sink.drain()

    async def _post(self, dialect: Dialect, call: Call) -> Response:
        """Returns a 200. After HintsRefused, dispatch repeats the call, which then goes without the hints."""
        self._refused_hints.remove_from(call)
        url = dialect.endpoint_urls[call.endpoint]
        response = await self._transport.request(url, dialect.encode(call), call.headers)
        if response.status == 200:
            return response
        document = await response.receive_all()
        if location := response.redirects_to():
            raise self._transport.redirected(url, response.status, location)
        error = self._failure(dialect, call, response, document)
        if self._refused_hints.learn_from(error, call.body):
            raise HintsRefused(error.message, param=error.param)
        raise error

    async def _whole_reply(self, dialect: Dialect, call: Call, response: Response) -> bytes:
        """A plain reply, which some servers give even when they are asked to stream."""
        document = await response.receive_all()
        if is_error(document):
            raise self._failure(dialect, call, response, document)
        document = dialect.whole_reply(call, document)
        return as_chunk(document) if call.stream else document

    def _failure(self, dialect: Dialect, call: Call, response: Response, document: bytes) -> GatewayError:
        """A 404 means a missing model, a wrong `url` in the config, or a route that this engine lacks."""
        error = read_failure(response.status, document, response.header(b"retry-after"), self._config.secrets)
        url = dialect.endpoint_urls[call.endpoint]
        if isinstance(error, ModelUnavailable):
            self._prober.expire_description()
            return ModelUnavailable(f"{error.message} ({url}) {dialect.remedy_for_missing(call.body['model'])}")
        if response.status != 404:
            return error
        if call.endpoint == "chat/completions" and not dialect.lists_models:
            return BackendError(f"{url} answers 404: correct the backend's `url`.")
        return Unfit(f"{error.message} ({url})")
