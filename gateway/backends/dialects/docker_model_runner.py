"""Docker Model Runner, which starts llama.cpp or vLLM for a model on demand, and stops it when idle."""

import asyncio
import contextlib
import re
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import msgspec
from yarl import URL

from gateway.backends.base import Call, Probe, ServedModel
from gateway.backends.dialects import llamacpp, vllm
from gateway.backends.dialects.openai import NPU2, OPENVINO_IR, Dialect, positive
from gateway.backends.transport import Transport
from gateway.errors import BackendError
from gateway.wire.request import Request

MAX_BODY_BYTES = 10 * 2**20
_ADDED_BYTES = 4096  # room for the served name and the defaults


def normalise(name: str) -> str:
    """The name under which the runner stores a model."""
    name = re.sub(r"^(index\.)?docker\.io/", "", name.strip())
    repository, colon, tag = name.rpartition(":")
    if not colon or "/" in tag:
        repository, tag = name, "latest"
    repository = re.sub(r"^hf\.co/", "huggingface.co/", repository.lower())
    return f"{repository if '/' in repository else 'ai/' + repository}:{tag}"


class DockerModelRunner(Dialect):
    streams_only = True  # its usual engine is llama-server
    cannot_load = (OPENVINO_IR, NPU2)

    def __init__(self, transport: Transport, url: str, checkpoints: Mapping[str, str]) -> None:
        super().__init__(transport, url, checkpoints)
        self._cold: set[str] = set()
        self._preloads: dict[str, asyncio.Task[None]] = {}

    def split(self, url: str) -> tuple[URL, URL]:
        """Compose injects a URL that ends in /v1/ or /engines/v1/, and a user may name an engine in it."""
        base = re.search(r"(/engines(/(?!v1$)[^/]+)?)?(/v1)?$", URL(url).path.rstrip("/"))
        assert base is not None
        root = URL(url.removesuffix(base[0]))
        return root, root / (base[1] or "/engines")[1:] / "v1"

    def objection(self, request: Request) -> str | None:
        return "takes requests of up to 10 MiB" if request.size_bytes > MAX_BODY_BYTES - _ADDED_BYTES else None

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
        try:
            with contextlib.suppress(BackendError):  # the request that follows meets the same failure, and reports it
                body = msgspec.json.encode({"model": name})
                (await self.transport.request(url, body, {"x-preload-only": "true"})).release()
            self._cold.discard(name)
        finally:
            del self._preloads[name]

    async def describe(self) -> Probe:
        cards = await self.model_cards()
        if cards is None:
            return self.undescribed()
        pulled = {normalise(name): card for name, card in cards.items()}
        return Probe({name: self.describe_model(name, pulled) for name in self.served_names})

    def describe_model(self, name: str, cards: Mapping[str, dict[str, Any]]) -> ServedModel:
        if (card := cards.get(normalise(name))) is None:
            return ServedModel(problem=self.missing(name))
        return ServedModel(context=positive((card.get("dmr") or {}).get("context_window")))

    async def observe(self, description: Probe) -> Probe:
        status, runners = await self.transport.get_json(self.root / "engines/ps")
        if status == 200:
            loaded = {normalise(runner["model_name"]) for runner in runners or () if not runner.get("loading")}
            self._cold = {name for name in self.served_names if normalise(name) not in loaded}
        status, page = await self.transport.get(self.root / "metrics")
        load = (llamacpp.GAUGES.read(page) or vllm.GAUGES.read(page)) if status == 200 else None
        models = {name: replace(model, cold=name in self._cold) for name, model in description.models.items()}
        return replace(description, models=models, load=load)

    def missing(self, name: str) -> str:
        return f"The model is not pulled: run `docker model pull {name}`."

    async def close(self) -> None:
        for preload in self._preloads.values():
            preload.cancel()
