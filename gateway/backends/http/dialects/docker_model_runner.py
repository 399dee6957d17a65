"""Docker Model Runner, which starts llama.cpp or vLLM for a model on demand, and stops it when idle."""

import asyncio
import contextlib
import re
from collections.abc import Mapping
from dataclasses import replace

import msgspec
from yarl import URL

from gateway.backends.base import Call, Probe, ServedModel
from gateway.backends.http.dialects import llamacpp
from gateway.backends.http.dialects.openai import NPU2, OPENVINO_IR, Card, Dialect, positive, with_cold
from gateway.backends.http.transport import Transport
from gateway.config.remote import HttpBackendConfig
from gateway.errors import BackendError
from gateway.wire.gauges import LLAMACPP, VLLM, GaugeReader
from gateway.wire.request import Request

MAX_BODY_BYTES = 10 * 2**20
_ADDED_BYTES = 4096  # room for the served name and the defaults
_LOAD_LIMIT_S = 600  # the runner itself gives up after about five minutes
_GAUGES = GaugeReader(LLAMACPP, VLLM)


class _Runner(msgspec.Struct):
    model_name: str
    loading: bool = False


class DockerModelRunner(Dialect):
    streams_only = True  # its usual engine is llama-server
    health_path = "version"  # the model list is read from disk
    cannot_load = (OPENVINO_IR, NPU2)

    def __init__(self, transport: Transport, config: HttpBackendConfig, checkpoints: Mapping[str, str]) -> None:
        super().__init__(transport, config, checkpoints)
        self._cold: set[str] = set()
        self._preloads: dict[str, asyncio.Task[None]] = {}

    def split(self, url: str) -> tuple[URL, URL]:
        """Compose injects a URL that ends in /v1/ or /engines/v1/, and a user may name an engine in it."""
        base = re.search(r"(/engines(/(?!v1$)[^/]+)?)?(/v1)?$", URL(url).raw_path.rstrip("/"))
        assert base is not None
        root = url.removesuffix(base[0])
        return URL(root), URL(root + (base[0] or "/engines").removesuffix("/v1")) / "v1"

    def objection(self, request: Request) -> str | None:
        if request.size_bytes > MAX_BODY_BYTES - _ADDED_BYTES:
            return "takes requests of up to 10 MiB"
        return super().objection(request)

    async def prepare(self, call: Call) -> None:
        await super().prepare(call)
        llamacpp.translate(call.body)
        name = call.body["model"]
        if name in self._cold:
            if name not in self._preloads:
                self._preloads[name] = asyncio.create_task(self._preload(name, self.endpoints[call.endpoint]))
            await asyncio.shield(self._preloads[name])

    async def _preload(self, name: str, url: URL) -> None:
        """The runner kills a load whose caller leaves, so the caller is the gateway and never a client."""
        with contextlib.suppress(BackendError, TimeoutError):  # the request that follows meets the same failure
            async with asyncio.timeout(_LOAD_LIMIT_S):
                body = msgspec.json.encode({"model": name})
                (await self.transport.request(url, body, {"x-preload-only": "true"})).release()
        self._cold.discard(name)
        del self._preloads[name]

    def listed_as(self, name: str) -> str:
        name = re.sub(r"^(index\.)?docker\.io/", "", name.strip())
        repository, colon, tag = name.rpartition(":")
        if not colon or "/" in tag:
            repository, tag = name, "latest"
        repository = re.sub(r"^hf\.co/", "huggingface.co/", repository.lower())
        return f"{repository if '/' in repository else 'ai/' + repository}:{tag}"

    def describe_model(self, card: Card) -> ServedModel:
        match card:
            case {"dmr": {"context_window": context}}:
                return ServedModel(positive(context))
        return super().describe_model(card)

    def describe_unlisted(self, name: str, cards: Mapping[str, Card] | None) -> ServedModel:
        return ServedModel(problem=None if cards is None else self.missing(name))

    async def observe(self, description: Probe) -> Probe:
        runners = await self.transport.get_json(self.root / "engines/ps", list[_Runner])
        if runners is not None:
            loaded = {self.listed_as(runner.model_name) for runner in runners if not runner.loading}
            self._cold = {name for name in self.served_names if self.listed_as(name) not in loaded}
        return replace(with_cold(description, self._cold), load=await self.scrape_load(_GAUGES))

    def missing(self, name: str) -> str:
        return f"The model is not pulled: run `docker model pull {name}`."

    async def close(self) -> None:
        for preload in self._preloads.values():
            preload.cancel()
