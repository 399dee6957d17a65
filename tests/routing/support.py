"""Fleets and traffic for the routing tests."""

import random
from math import inf

from gateway.config.schema import Config
from gateway.routing.catalog.catalog import Catalog
from gateway.routing.job import Job
from gateway.routing.router import Router
from gateway.simulation.clock import FakeClock
from gateway.wire.probe import Probe, ServedModel
from gateway.wire.request import parse_request

GPU = {"step": 0.012, "per_seq": 0.0006, "prefill_rate": 15000, "slots": 24}
CPU = {"step": 0.1, "per_seq": 0.02, "prefill_rate": 300, "slots": 4}
PASSED = Probe({"m": ServedModel()})


def chat(text="hi", tokens=40, **fields):
    messages = [{"role": "user", "content": text}]
    return {"model": "m", "messages": messages, "max_tokens": tokens, "stream": True} | fields


def request(text="hi", **fields):
    return parse_request("chat/completions", chat(text, **fields), 0)


def offer(fleet, rate, seconds, start=0.0, seed=7, prefixes=("",), ttft_s=inf, **fields):
    """Poisson arrivals, with prompts of 20 to 400 tokens and replies of 10 to 90."""
    rng = random.Random(seed)
    at = start + rng.expovariate(rate)
    while at < start + seconds:
        text = rng.choice(prefixes) + f"{rng.getrandbits(24):x} " * rng.randint(20, 400)
        fleet.send(at, chat(text, rng.randint(10, 90)) | fields, ttft_s)
        at += rng.expovariate(rate)
    return fleet


def config(routing=None, **backends):
    """Model `m` on the backends that are named, each with its settings."""
    return Config.model_validate(
        {
            "routing": routing or {},
            "backends": {name: {"kind": "vllm", "url": name} | settings for name, settings in backends.items()},
            "models": {"m": {"variants": {"base": {"checkpoint": "m", "backends": list(backends)}}}},
        }
    )


class AnyEngine:
    streams_only = False

    def objection(self, request):
        return None


def catalog_of(config, earlier=None, traits=None):
    enabled = {name: AnyEngine() for name, settings in config.backends.items() if settings.enabled}
    return Catalog(config, enabled | (traits or {}), earlier)


class Caller:
    """One job, and the last that was heard of it."""

    def __init__(self, router, job):
        self.job = job
        self.hung_error = None
        self._router = router
        self.decision = router.submit(job, self)

    @property
    def backend(self):
        return self.decision.target.id.backend

    def fail(self, error):
        self.decision = self._router.failed(self.job, error)
        return self.decision

    def finish(self, usage=None):
        self._router.succeeded(self.job, usage)
        self._router.closed(self.job)

    def on_dequeued(self, decision):
        self.decision = decision

    def on_backend_hung(self, error):
        self.hung_error = error


class Desk:
    """A router with no engines behind it. The test sets the time, and says how each attempt ends."""

    def __init__(self, config, traits=None):
        self.now = 0.0
        self._timers = FakeClock()
        self.router = Router(catalog_of(config, traits=traits), lambda: self.now, self._call_later)
        for backend in self.router.catalog.backends.values():
            self.pass_probe(backend)

    def submit(self, body=None, **job_fields):
        return Caller(self.router, Job(parse_request("chat/completions", body or chat(), 0), **job_fields))

    def reload(self, config):
        catalog = catalog_of(config, self.router.catalog)
        self.router.reconfigured(catalog, dict.fromkeys(catalog.backends, PASSED))
        self.wait()

    def wait(self, seconds=0):
        """Lets time pass, and then the router does all the work that it has put off until then."""
        self.now += seconds
        self._timers.run(until=self.now)

    def _call_later(self, delay_s, action):
        self._timers.at(self.now + delay_s, action)

    def backend(self, name):
        return self.router.catalog.backends[name]

    def pass_probe(self, backend):
        self.router.probe_began(backend)
        self.router.probed(backend, PASSED)
