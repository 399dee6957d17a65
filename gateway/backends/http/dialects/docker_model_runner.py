"""Docker Model Runner, which starts llama.cpp or vLLM for a model on demand, and stops it when idle."""

import asyncio
import contextlib
import re
from collections.abc import Mapping, Sequence
from dataclasses import replace

import msgspec
from yarl import URL

from gateway.backends.base import Call, Sink
from gateway.backends.failures import scrub
from gateway.backends.http.dialects.docker_store import (
    Configured,
    ListedRunner,
    RunnerSettings,
    StoredModel,
    stored_name,
)
from gateway.backends.http.dialects.llama_requests import restate_for_llama_server
from gateway.backends.http.dialects.openai import Dialect, RemoteEngine, RoundTrip, positive
from gateway.backends.http.dialects.weights import NPU2, OPENVINO_IR
from gateway.backends.http.failed_loads import FailedLoads
from gateway.backends.http.listing import Card
from gateway.backends.http.shared_context import SharedContexts
from gateway.errors import BackendError
from gateway.wire.endpoints import Endpoint
from gateway.wire.gauges import Load
from gateway.wire.probe import Probe, ServedModel
from gateway.wire.request import Request
from gateway.wire.urls import BaseUrls

_MAX_BODY_BYTES = 10 * 2**20
_ADDED_BYTES = 4096  # The served name and the defaults need this much room in the body.
_MAX_LOAD_S = 600  # The runner itself gives up after about five minutes.

# The end of a path that lies under the runner's root: /v1, /engines or /engines/ENGINE, the last two maybe with /v1.
_API_PATH = re.compile(r"(/engines(/(?!v1$)[^/]+)?(/v1)?|/v1)$")
# The runner starts an engine of its own for each mode in which a model is used.
_MODES: dict[Endpoint, str] = {"embeddings": "embedding", "rerank": "reranking"}


class DockerModelRunner(Dialect):
    kind = "docker-model-runner"
    owner = "docker"
    streams_only = True  # The runner's usual engine is llama-server.
    health_path = "version"  # The model list makes a poor probe, because it is read from disk.
    cannot_load = (OPENVINO_IR, NPU2)
    lacks_endpoints = ("tokenize",)
    embeds_messages = False

    def __init__(self, engine: RemoteEngine) -> None:
        super().__init__(engine)
        self._digests: dict[str, str] = {}  # Each tag, as it is stored, has its model's digest here.
        self._settings: dict[str, RunnerSettings] = {}  # The key is a digest.
        self._runners: list[ListedRunner] | None = None  # It is None unless the runner has told what it has loaded.
        self._preloads: dict[tuple[str, str], asyncio.Task[None]] = {}  # The key is a digest and a mode.
        self._failed_loads = FailedLoads("^unable to load runner")
        self._shared_contexts = SharedContexts()

    def base_urls(self, url: str) -> BaseUrls:
        """Compose injects a URL that ends in /v1/ or /engines/v1/, and a user may name an engine in it."""
        url = url.removesuffix("/chat/completions")
        api_path = _API_PATH.search(URL(url).raw_path)
        if api_path is None:
            return BaseUrls(root=url, api=f"{url}/engines/v1")
        return BaseUrls(root=url.removesuffix(api_path.group()), api=url.removesuffix("/v1") + "/v1")

    def api_candidates(self, url: str) -> list[str]:
        return [self.base_urls(url).api]

    def endpoint_url(self, endpoint: Endpoint) -> URL:
        return self.root / "engines/rerank" if endpoint == "rerank" else super().endpoint_url(endpoint)

    def engine_went_down(self) -> None:
        self._shared_contexts.forget()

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

    async def carry(self, call: Call, sink: Sink, round_trip: RoundTrip) -> None:
        name = call.body["model"]
        with self._failed_loads.attempt(name):
            runner = await self._loaded_runner(name, call.endpoint)
            # Its vLLM knows only the spelling that loaded it, and the digest.
            if runner and runner.backend_name != "llama.cpp" and runner.model_name != name:
                call.body["model"] = self._digests.get(stored_name(name), name)
            async with self._shared_contexts.room_for(name, call):
                await round_trip(self, call, sink)

    async def _loaded_runner(self, name: str, endpoint: Endpoint) -> ListedRunner | None:
        """Returns the runner that was there already, or else waits for one to be loaded."""
        if self._runners is None:
            return None
        mode = _MODES.get(endpoint, "completion")
        for runner in self._runners_of(name):
            if runner.mode == mode:
                return runner
        key = (self._digest(name), mode)
        if key not in self._preloads:
            self._preloads[key] = asyncio.create_task(self._preload(name, mode, self.endpoint_urls[endpoint]))
            self._preloads[key].add_done_callback(lambda _: self._preloads.pop(key))
        await asyncio.shield(self._preloads[key])
        self._failed_loads.check(name)
        return None

    async def _preload(self, name: str, mode: str, url: URL) -> None:
        """The runner kills a load whose caller leaves, so the caller is the gateway and never a client."""
        body = msgspec.json.encode({"model": name})
        with contextlib.suppress(BackendError, TimeoutError):  # The request that follows meets any other failure too.
            async with asyncio.timeout(_MAX_LOAD_S):
                answer = await self.transport.ask(url, body, {"x-preload-only": "true"})
            if answer.status == 500:
                reason = scrub(answer.body.decode(errors="replace"), self.engine.config.secrets)
                self._failed_loads.failed(name, reason)
            elif answer.status == 200 and self._runners is not None:
                self._runners.append(ListedRunner(name, mode=mode))

    # Probes

    async def recognises(self, owners: set[str]) -> bool:
        if owners:
            return await super().recognises(owners)
        page = await self.identifying_page("")
        return page.body.startswith(b"Docker Model Runner is running")

    async def describe(self, listed: Sequence[Card] | None) -> Probe:
        if (stored := await self.transport.get_json(self.root / "models", list[StoredModel])) is not None:
            self._digests = {stored_name(tag): model.id for model in stored for tag in model.tags or ()}
        configured = await self.transport.get_json(self.root / "engines/_configure", list[Configured]) or []
        configured.sort(key=lambda entry: entry.mode == "completion")  # Of a model's modes, this one counts.
        self._settings = {entry.digest: entry.config for entry in configured}
        description = await super().describe(listed)

        # Slots are counted for a backend as a whole, so they are told only where one model has it to itself.
        digests = {self._digest(name) for name in self.engine.checkpoints or description.models}
        settings = self._settings.get(digests.pop()) if len(digests) == 1 else None
        return replace(description, slots=settings.slots if settings else None)

    async def observe(self, description: Probe) -> Probe:
        """The runner's /metrics never has its engines' gauges. It tells only whether each of them is busy."""
        runners = await self.transport.get_json(self.root / "engines/ps", list[ListedRunner])
        if runners is not None:
            self._runners = [runner for runner in runners if not runner.loading]
            description = description.with_cold([name for name in description.models if not self._runners_of(name)])
            description = replace(description, load=Load(running=sum(runner.in_use for runner in runners)))
        return self._shared_contexts.probed(self._failed_loads.shown_in(description))

    # Models

    def listed_as(self, name: str) -> str:
        return stored_name(name)

    def _digest(self, name: str) -> str:
        """A name that is no known tag, such as a digest, stands for itself."""
        if name.startswith("sha256:"):
            return name
        stored = stored_name(name)
        return self._digests.get(stored, stored)

    def _runners_of(self, name: str) -> list[ListedRunner]:
        digest = self._digest(name)
        return [runner for runner in self._runners or () if self._digest(runner.model_name) == digest]

    def describe_model(self, card: Card) -> ServedModel:
        packaged = None
        match card:
            case {"dmr": {"context_window": context}}:
                packaged = positive(context)
        settings = self._settings.get(self._digest(str(card.get("id"))), RunnerSettings())
        return ServedModel(settings.context(packaged))

    def describe_unlisted(self, name: str, cards: Mapping[str, Card] | None) -> ServedModel:
        if cards is None:
            return ServedModel()
        return ServedModel(problem=self.remedy_for_missing(name))

    def remedy_for_missing(self, name: str) -> str:
        return f"The model is not pulled: run `docker model pull {name}`."
