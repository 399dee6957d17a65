"""The real scheduler on a fake clock, in front of the simulated engine's own batching and cache."""

import heapq
import itertools
import statistics
from dataclasses import dataclass
from math import inf

import msgspec

from gateway.config.schema import Config
from gateway.errors import GatewayError
from gateway.routing.catalog import Catalog
from gateway.routing.job import Job
from gateway.routing.scheduler import Scheduler
from gateway.routing.targets import BackendState
from gateway.wire.chunks import Usage
from gateway.wire.request import parse_request
from testbed import engine


@dataclass
class Result:
    at: float
    backend: str | None = None
    ttft_s: float = inf
    e2e_s: float = inf
    predicted_s: float = inf
    refusal: GatewayError | None = None
    refused_after_s: float = inf


class Generation(engine.Generation):
    def __init__(self, body, job=None, result=None):
        super().__init__(body)
        self.job, self.result, self.gone = job, result, False


class FleetModel:
    def __init__(self, engines, *, gauges=True, reports_cached=True, timeout_s=inf, backend=None, **routing):
        names = [f"e{n}" for n in range(len(engines))]
        backends = {name: {"kind": "vllm", "url": name, **(backend or {})} for name in names}
        models = {"m": {"variants": {"base": {"checkpoint": "m", "backends": names}}}}
        config = Config.model_validate({"backends": backends, "models": models, "routing": routing})
        self.states = {name: BackendState(name, config.backends[name], lambda _: None) for name in names}
        self.batchers = {name: engine.Batcher(engine.options(**one)) for name, one in zip(names, engines, strict=True)}
        self.catalog = Catalog(config, self.states)
        for target in self.catalog.targets:
            target.model_problem = target.backend.problem = None
        self.now = 0.0
        self.scheduler = Scheduler(
            config.routing, lambda: self.now, lambda job, _: job.request.stream or job.deadline < inf
        )
        self.results = []
        self._gauges, self._reports_cached, self._timeout_s = gauges, reports_cached, timeout_s
        self._events, self._order, self._stepping = [], itertools.count(), set()

    def at(self, time, action, *arguments):
        heapq.heappush(self._events, (time, next(self._order), action, arguments))

    def send(self, time, body, ttft_s=inf, **job_fields):
        result = Result(time)
        self.results.append(result)
        self.at(time, self._arrive, body, result, ttft_s, job_fields)
        return result

    def send_directly(self, time, name, body):
        """A request that some other client puts on an engine."""
        self.at(time, self._start, name, Generation(body))

    def change(self, time, name, options):
        self.at(time, vars(self.batchers[name].opts).update, options)

    def run(self):
        self.at(self.now, self._probe)
        while self._events:
            self.now, _, action, arguments = heapq.heappop(self._events)
            action(*arguments)
        return self

    def between(self, start, end=inf):
        return [result for result in self.results if start <= result.at < end]

    def mean_s(self, start=0.0):
        return statistics.fmean(min(result.e2e_s, self._timeout_s) for result in self.between(start))

    def share(self, name, start=0.0, end=inf):
        return statistics.fmean(result.backend == name for result in self.between(start, end))

    def _probe(self):
        for name, state in self.states.items():
            batcher, state.ledger.peak = self.batchers[name], len(state.ledger.open)
            if self._gauges:
                state.report_load(self.now, len(batcher.running), len(batcher.waiting))
            state.recount(self.now)
            self.scheduler.reconsider(state)
        if self._events:
            self.at(self.now + 1, self._probe)

    def _arrive(self, body, result, ttft_s, job_fields):
        request = parse_request("chat/completions", body, 0)
        job = Job(request, self.catalog.resolve(request.model), deadline=self.now + ttft_s, **job_fields)
        generation = Generation(body, job, result)
        job.wake = lambda: self._placed(generation)
        try:
            self.scheduler.submit(job)
        except GatewayError as refusal:
            job.refusal = refusal
        if job.ticket or job.refusal:
            self._placed(generation)
        if self._timeout_s < inf:
            self.at(self.now + self._timeout_s, self._give_up, generation)

    def _placed(self, generation):
        job, result = generation.job, generation.result
        if job.refusal:
            generation.gone, result.refusal, result.refused_after_s = True, job.refusal, self.now - result.at
        else:
            result.backend = job.ticket.estimate.target.backend.name
            result.predicted_s = self.now - result.at + job.ticket.estimate.finish_s
            self._start(result.backend, generation)

    def _give_up(self, generation):
        if not generation.gone:
            generation.gone, job = True, generation.job
            self.scheduler.abandoned(job.ticket) if job.ticket else self.scheduler.withdraw(job)

    def _start(self, name, generation):
        self.batchers[name].waiting.append(generation)
        if name not in self._stepping:
            self._stepping.add(name)
            self.at(self.now, self._begin_step, name)

    def _begin_step(self, name):
        if (seconds := self.batchers[name].begin_step()) is None:
            self._stepping.remove(name)
        else:
            self.at(self.now + seconds, self._end_step, name)

    def _end_step(self, name):
        for generation in self.batchers[name].running:
            if not generation.gone:
                generation.made += 1
                generation.gone = generation.made == generation.want
                if generation.job:
                    self._token(generation)
        self._begin_step(name)

    def _token(self, generation):
        job, result, ticket = generation.job, generation.result, generation.job.ticket
        result.ttft_s = min(result.ttft_s, self.now - result.at)
        if ticket.streamed:
            ticket.outputs = generation.made
            if generation.made == 1:
                ticket.mark_first_output(self.now)
        if generation.gone:
            result.e2e_s = self.now - result.at
            usage = generation.usage() | ({} if self._reports_cached else {"prompt_tokens_details": None})
            self.scheduler.finished(job, ticket, msgspec.convert(usage, Usage))
