"""For how long /metrics and /admin/backends hold the event loop, with 400 targets. The times are CPU times.

python -m benchmarks.scrape
"""

import argparse
import asyncio
import gc
import time
from typing import NamedTuple

import uvloop
from starlette.types import Message

from benchmarks.table import print_header, print_row
from gateway.api.app import App
from gateway.config.schema import Config

_TARGETS = 400
_KEYS = 50
_CALLS = 5


class Cost(NamedTuple):
    size_bytes: int
    cpu_s: float
    longest_step_s: float


def _config(models: int) -> Config:
    backends = {f"e{n}": {"kind": "vllm", "url": "http://127.0.0.1:1"} for n in range(_TARGETS // models)}
    model = {"variants": {"base": {"checkpoint": "m", "backends": list(backends)}}}
    return Config.model_validate(
        {
            "server": {"api_keys": [f"key-{n}" for n in range(_KEYS)], "request_log": "off", "state": "off"},
            "backends": backends,
            "models": {f"m{n}": model for n in range(models)},
        }
    )


async def _get(app: App, path: str) -> int:
    """Returns the size of the reply. No socket is involved, and no backend is probed."""
    sizes = []

    async def send(message: Message) -> None:
        assert message.get("status", 200) == 200
        sizes.append(len(message.get("body", b"")))

    scope = {"type": "http", "method": "GET", "path": path, "query_string": b"", "headers": [(b"x-api-key", b"key-0")]}
    await app(scope, asyncio.Queue[Message]().get, send)
    return sum(sizes)


async def _measure(app: App, path: str) -> Cost:
    call = asyncio.create_task(_get(app, path))
    steps_s = []
    while not call.done():
        began = time.thread_time()
        await asyncio.sleep(0)
        steps_s.append(time.thread_time() - began)
    return Cost(call.result(), sum(steps_s), max(steps_s))


async def main() -> None:
    argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter).parse_args()
    print_header("Route", "Models x backends", "MB", f"CPU ms, worst of {_CALLS}", "Longest step, ms")
    for models in (400, 50, 1):
        config = _config(models)
        app = App(config, read_again=config.model_copy)
        gc.collect()
        gc.freeze()  # The server does this too, once it has started.
        for path in ("/metrics", "/admin/backends"):
            costs = [await _measure(app, path) for _ in range(_CALLS)]
            print_row(
                path,
                f"{models} x {_TARGETS // models}",
                f"{costs[0].size_bytes / 1e6:.1f}",
                f"{max(cost.cpu_s for cost in costs) * 1000:.0f}",
                f"{max(cost.longest_step_s for cost in costs) * 1000:.1f}",
            )


if __name__ == "__main__":
    uvloop.run(main())
