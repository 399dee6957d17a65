"""When an engine that the gateway runs counts as started."""

import asyncio
import sys

from gateway.backends.registry import create_backend
from gateway.config.schema import Config
from tests.support.fakes.server import as_json


async def test_another_gateway_has_started_only_when_it_says_that_it_is_ready(fake):
    answers_while_loading = 3

    def models(_request):
        return as_json({"data": [{"id": "m", "owned_by": "paceline", "up": not answers_while_loading}]})

    def readiness(_request):
        nonlocal answers_while_loading
        answers_while_loading -= 1
        return as_json({"status": "starting"}, 503)

    fake.routes |= {"/v1/models": models, "/health/ready": readiness}
    settings = {"url": fake.url, "command": [sys.executable, "-c", "import time; time.sleep(60)"]}
    backend = create_backend(Config.model_validate({"backends": {"inner": settings}}), "inner")
    try:
        await asyncio.wait_for(backend.start(), 30)
        assert backend.supervisors[0].is_serving
        assert (await backend.probe()).models["m"].problem is None
    finally:
        await backend.close()
