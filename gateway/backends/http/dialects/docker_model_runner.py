"""Docker Model Runner, which starts llama.cpp or vLLM for a model on demand, and stops it when idle."""

import asyncio
import contextlib
import re
from collections.abc import Mapping

import msgspec
from yarl import URL

from gateway.backends.base import Call
from gateway.backends.http.dialects.llamacpp import restate_for_llama_server
from gateway.backends.http.dialects.openai import Dialect, Engine, positive, with_cold
from gateway.backends.http.dialects.weights import NPU2, OPENVINO_IR
from gateway.backends.http.listing import Card
from gateway.errors import BackendError
from gateway.wire.gauges import LLAMACPP, VLLM, GaugeReader
from gateway.wire.probe import Probe, ServedModel
from gateway.wire.request import Request
from gateway.wire.urls import BaseUrls

_MAX_BODY_BYTES = 10 * 2**20
_ADDED_BYTES = 4096  # The served name and the defaults need this much room in the body.
_MAX_LOAD_S = 600  # The runner itself gives up after about five minutes.

# The end of a path that lies under the runner's root: /v1, /engines or /engines/ENGINE, the last two maybe with /v1.
_API_PATH = re.compile(r"(/engines(/(?!v1$)[^/]+)?(/v1)?|/v1)$")


class _Runner(msgspec.Struct):
    model_name: str
    loading: bool = False


class DockerModelRunner(Dialect):
    kind = "docker-model-runner"
    owner = "docker"
    streams_only = True  # The runner's usual engine is llama-server.
    health_path = "version"  # The model list makes a poor probe, because it is read from disk.
    gauges = GaugeReader(LLAMACPP, VLLM)
    cannot_load = (OPENVINO_IR, NPU2)

    def __init__(self, engine: Engine) -> None:
        super().__init__(engine)
        self._cold_names: set[str] = set()
        self._preloads: dict[str, asyncio.Task[None]] = {}

    def base_urls(self, url: str) -> BaseUrls:
        """Compose injects a URL that ends in /v1/ or /engines/v1/, and a user may name an engine in it."""
        url = url.removesuffix("/chat/completions")
        api_path = _API_PATH.search(URL(url).raw_path)
        if api_path is None:
            return BaseUrls(root=url, api=f"{url}/engines/v1")
        return BaseUrls(root=url.removesuffix(api_path.group()), api=url.removesuffix("/v1") + "/v1")

    def api_candidates(self, url: str) -> list[str]:
        return [self.base_urls(url).api]

    def close(self) -> None:
        for preload in self._preloads.values():
            preload.cancel()

    # Requests

    def objection(self, request: Request) -> str | None:
        if request.size_bytes > _MAX_BODY_BYTES - _ADDED_BYTES:
            return "takes requests of up to 10 MiB"
        return super().objection(request)

    async def prepare(self, call: Call) -> None:
        await super().prepare(call)
        restate_for_llama_server(call.body)
        name = call.body["model"]
        if name not in self._cold_names:
            return
        if name not in self._preloads:
            self._preloads[name] = asyncio.create_task(self._preload(name, self.endpoint_urls[call.endpoint]))
        await asyncio.shield(self._preloads[name])

    async def _preload(self, name: str, url: URL) -> None:
        """The runner kills a load whose caller leaves, so the caller is the gateway and never a client."""
        body = msgspec.json.encode({"model": name})
        with contextlib.suppress(BackendError, TimeoutError):  # The request that follows meets the same failure.
            async with asyncio.timeout(_MAX_LOAD_S):
                response = await self.transport.request(url, body, {"x-preload-only": "true"})
                response.release()
        self._cold_names.discard(name)
        del self._preloads[name]

    # Probes

    async def recognises(self, owners: set[str]) -> bool:
        if owners:
            return await super().recognises(owners)
        return (await self.transport.ask(self.root / "")).body.startswith(b"Docker Model Runner is running")

    async def observe(self, description: Probe) -> Probe:
        runners = await self.transport.get_json(self.root / "engines/ps", list[_Runner])
        if runners is not None:
            loaded = {self.listed_as(runner.model_name) for runner in runners if not runner.loading}
            self._cold_names = {name for name in description.models if self.listed_as(name) not in loaded}
        return await super().observe(with_cold(description, self._cold_names))

    # Models

    def listed_as(self, name: str) -> str:
        """The name as the runner stores it, so that `smollm2` is `ai/smollm2:latest`."""
        name = re.sub(r"^(index\.)?docker\.io/", "", name.strip())
        repository, colon, tag = name.rpartition(":")
        has_tag = bool(colon) and "/" not in tag  # A colon before a slash belongs to a registry's port.
        if not has_tag:
            repository = name
            tag = "latest"
        repository = re.sub(r"^hf\.co/", "huggingface.co/", repository.lower())
        if "/" not in repository:
            repository = f"ai/{repository}"
        return f"{repository}:{tag}"

    def describe_model(self, card: Card) -> ServedModel:
        match card:
            case {"dmr": {"context_window": context}}:
                return ServedModel(positive(context))
        return super().describe_model(card)

    def describe_unlisted(self, name: str, cards: Mapping[str, Card] | None) -> ServedModel:
        if cards is None:
            return ServedModel()
        return ServedModel(problem=self.remedy_for_missing(name))

    def remedy_for_missing(self, name: str) -> str:
        return f"The model is not pulled: run `docker model pull {name}`."
