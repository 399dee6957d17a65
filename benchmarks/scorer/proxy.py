"""The scorer as a small proxy in front of simulated engines. It is our re-implementation, and not llm-d.

python -m benchmarks.scorer.proxy --port 8000 http://127.0.0.1:8001 http://127.0.0.1:8002
"""

import argparse
import asyncio
import contextlib
import dataclasses
import json
import random
import re

import aiohttp
import uvloop
from aiohttp import web

from benchmarks.scorer.scoring import SCRAPE_INTERVAL_S, WeightedScorer
from gateway.wire.gauges import ANY_ENGINE
from testbed.engine import BLOCK

_POOL_BLOCKS = re.compile(rb'num_gpu_blocks="(\d+)"')
_MAX_BODY_BYTES = 2**26


class ScorerProxy:
    def __init__(self, urls: list[str], session: aiohttp.ClientSession) -> None:
        self._scorer = WeightedScorer(urls, random.Random())
        self._session = session

    async def keep_scraping(self, url: str) -> None:
        while True:
            with contextlib.suppress(aiohttp.ClientError):
                await self._scrape(url)
            await asyncio.sleep(SCRAPE_INTERVAL_S)

    async def _scrape(self, url: str) -> None:
        async with self._session.get(url + "/metrics") as reply:
            page = await reply.read()
        load = ANY_ENGINE.read(page)
        if load is None:
            return
        if pool := _POOL_BLOCKS.search(page):
            load = dataclasses.replace(load, cache_tokens=int(pool[1]) * BLOCK)
        self._scorer.scraped(url, load)

    async def forward(self, request: web.Request) -> web.StreamResponse:
        body = await request.read()
        url = self._scorer.place(json.loads(body)) + request.path
        async with self._session.post(url, data=body, headers={"content-type": "application/json"}) as upstream:
            reply = web.StreamResponse(status=upstream.status, headers={"content-type": upstream.content_type})
            await reply.prepare(request)
            async for data in upstream.content.iter_any():
                await reply.write(data)
            return reply


async def serve(port: int, urls: list[str]) -> None:
    async with aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0)) as session:
        proxy = ScorerProxy(urls, session)
        app = web.Application(client_max_size=_MAX_BODY_BYTES)
        app.router.add_post("/v1/chat/completions", proxy.forward)
        runner = web.AppRunner(app, access_log=None, handler_cancellation=True)
        await runner.setup()
        await web.TCPSite(runner, "127.0.0.1", port, backlog=4096).start()
        await asyncio.gather(*(proxy.keep_scraping(url) for url in urls))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--port", type=int, required=True)
    parser.add_argument("urls", nargs="+", metavar="URL")
    args = parser.parse_args()
    uvloop.run(serve(args.port, args.urls))


if __name__ == "__main__":
    main()
