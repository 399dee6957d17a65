"""The embedded engine as a Backend."""

import asyncio
import contextlib
import itertools
from collections.abc import AsyncGenerator, Mapping, Sequence

from gateway.backends.base import Backend, Call, Probe
from gateway.backends.openvino.media.loader import MediaLoader
from gateway.backends.openvino.messages import WorkerJob
from gateway.backends.openvino.process.grammar_screen import GrammarScreen
from gateway.backends.openvino.process.supervisor import Supervisor
from gateway.backends.openvino.request.conversation import read_conversation
from gateway.backends.openvino.request.fields import objection, parse_fields
from gateway.backends.openvino.request.grammar import build_grammar
from gateway.config.openvino import OpenVinoBackendConfig
from gateway.errors import Unfit
from gateway.wire.gauges import Load
from gateway.wire.request import Request


class OpenVinoBackend(Backend):
    streams_only = True

    def __init__(self, name: str, config: OpenVinoBackendConfig, checkpoints: Mapping[str, str]) -> None:
        """`checkpoints` maps served names to checkpoints. Names that share a checkpoint share its worker."""
        turn = asyncio.Lock()
        shared = {path: Supervisor(name, config, path, turn) for path in checkpoints.values()}
        self._config = config
        self._supervisors = list(shared.values())
        self._by_name = {served: shared[path] for served, path in checkpoints.items()}
        self._screens = {supervisor: GrammarScreen() for supervisor in self._supervisors}
        self._media = MediaLoader(config.media)
        self._job_ids = itertools.count()
        self._tasks: list[asyncio.Task[None]] = []

    def objection(self, request: Request) -> str | None:
        return objection(request.endpoint, request.body, self._config.batches)

    async def start(self) -> None:
        self._tasks = [asyncio.create_task(supervisor.run()) for supervisor in self._supervisors]
        for supervisor in self._supervisors:
            await supervisor.settled.wait()

    async def probe(self) -> Probe:
        supervisors = self._supervisors
        running = sum(min(each.report.running, each.choices) for each in supervisors)
        usages = [each.report.cache_usage for each in supervisors if each.report.cache_usage is not None]
        return Probe(
            models={name: supervisor.status for name, supervisor in self._by_name.items()},
            slots=self._config.slots,
            load=Load(running, sum(each.choices for each in supervisors) - running, max(usages, default=None)),
            warnings=[f"{each.label}: {warning}" for each in supervisors for warning in each.warnings],
        )

    async def check(self) -> Probe:
        for supervisor in self._supervisors:
            await supervisor.check()
        return await self.probe()

    async def send(self, call: Call) -> AsyncGenerator[Sequence[bytes], None]:
        if reason := objection(call.endpoint, call.body, self._config.batches):  # routing has not seen the defaults
            raise Unfit(f"The backend {reason}.")
        supervisor = self._by_name[call.body["model"]]
        _, ready = supervisor.serving()
        chat = call.endpoint == "chat/completions"
        job = WorkerJob(next(self._job_ids), parse_fields(call.body, chat))
        job.grammar = build_grammar(job.fields, ready.tool_form)
        if job.grammar:
            await self._screens[supervisor].require_valid(job.grammar, ready.path)
        if chat:
            job.messages, parts = read_conversation(call.body["messages"])
            if missing := {part.kind for part in parts} - ready.plan.inputs:
                raise Unfit(f"{supervisor.label} does not take {' or '.join(sorted(missing))} input.", param="messages")
            job.images, job.videos = await self._media.load(parts, ready)
        async with contextlib.aclosing(supervisor.generate(job)) as stream:
            async for chunks in stream:
                yield chunks

    async def close(self) -> None:
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)
        for supervisor in self._supervisors:
            supervisor.release()
            await self._screens[supervisor].close()
        self._media.close()
