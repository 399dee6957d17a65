import json

import pytest

from gateway.backends.base import Call, Collector
from gateway.backends.http import connection, prober, response, transport
from gateway.backends.registry import create_backend
from gateway.config.schema import Config
from gateway.wire.request import parse_request
from tests.support.fakes.server import Fake

LONG_S = 600  # longer than any test may take


@pytest.fixture(autouse=True)
def no_hurry(monkeypatch):
    """No time limit of the HTTP backend expires on a busy machine. A test of one of them shortens it again."""
    monkeypatch.setattr(connection, "_MAX_IDLE_S", LONG_S)
    monkeypatch.setattr(prober, "_DESCRIPTION_TTL_S", LONG_S)
    monkeypatch.setattr(prober, "_MAX_LOAD_WAIT_S", LONG_S)
    monkeypatch.setattr(response, "_LAST_BYTES_S", LONG_S)
    monkeypatch.setattr(transport, "_STALE_S", LONG_S)


class Connected:
    """A backend by itself, without the routing and dispatch around it."""

    def __init__(self, kind, url, name, settings):
        models = {"m": {"variants": {"only": {"checkpoint": name, "backends": ["b"]}}}}
        backend = {"kind": kind, "url": url, "health": {"timeout_s": LONG_S}, "timeouts": {"connect_s": LONG_S}}
        config = Config.model_validate({"backends": {"b": backend | settings}, "models": models})
        self.backend = create_backend(config, "b")
        self.name = name

    def request(self, endpoint="chat/completions", **fields):
        prompt = {"messages": [{"role": "user", "content": "Hi"}]} if endpoint == "chat/completions" else {}
        body = {"model": self.name, **prompt, **fields}
        return parse_request(endpoint, body, len(json.dumps(body)))

    def objection(self, endpoint="chat/completions", **fields):
        return self.backend.objection(self.request(endpoint, **fields))

    async def send(self, endpoint="chat/completions", **fields):
        request = self.request(endpoint, **fields)
        reply = Collector()
        await self.backend.send(Call(endpoint, request.body, request.stream), reply)
        return [json.loads(document) for document in reply.documents]

    async def probe(self):
        return await self.backend.probe()

    async def model(self):
        return (await self.probe()).models[self.name]


@pytest.fixture
async def connect():
    opened = []

    async def connect(kind, url, name="m", **settings):
        opened.append(Connected(kind, url, name, settings))
        await opened[-1].backend.start()
        return opened[-1]

    yield connect
    for connected in opened:
        await connected.backend.close()


@pytest.fixture
def fake():
    with Fake() as fake:
        yield fake
