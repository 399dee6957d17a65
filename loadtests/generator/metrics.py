"""The running test's client-side figures, for Prometheus. Warm-ups count, as they do in the gateway's own."""

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram

from loadtests.generator.messages import WorkerReport
from loadtests.records.measurement import Measurement

REGISTRY = CollectorRegistry()
# There are six buckets for each power of ten, from 1 ms to 750 s.
BUCKETS_S = [round(step * 10**power, 4) for power in range(-3, 3) for step in (1, 1.5, 2, 3, 5, 7.5)]


def _histogram(name: str, documentation: str) -> Histogram:
    return Histogram(f"paceline_load_{name}_seconds", documentation, ["target"], buckets=BUCKETS_S, registry=REGISTRY)


REQUESTS = Counter("paceline_load_requests", "Requests that ended", ["target", "outcome"], registry=REGISTRY)
TOKENS = Counter("paceline_load_tokens", "Tokens of successful requests", ["target", "type"], registry=REGISTRY)
OPEN = Gauge("paceline_load_open_requests", "Requests sent and not yet ended", ["target"], registry=REGISTRY)
TTFT = _histogram("time_to_first_token", "From when a request was due to its first generated text")
TPOT = _histogram("time_per_output_token", "From the first token to the end, over the tokens after the first")
E2E = _histogram("request_duration", "From when a request was due to its last byte")
LAG = _histogram("generator_lag", "How late the generator's timers fired")


def declare(target: str) -> None:
    """Starts each series at zero, so that `rate()` sees its first increase."""
    for outcome in ("ok", "error", "cancelled"):
        REQUESTS.labels(target, outcome)
    for kind in ("prompt", "completion"):
        TOKENS.labels(target, kind)
    for metric in (OPEN, TTFT, TPOT, E2E, LAG):
        metric.labels(target)


def observe(target: str, report: WorkerReport) -> None:
    lag = LAG.labels(target)
    for lag_ms, ticks in report.loop_lag_ms.items():
        for _ in range(ticks):
            lag.observe(lag_ms / 1000)
    for measurement in report.measurements:
        REQUESTS.labels(target, measurement.outcome).inc()
        if measurement.ok:
            _observe_success(target, measurement)


def _observe_success(target: str, measurement: Measurement) -> None:
    TOKENS.labels(target, "prompt").inc(measurement.prompt_tokens or 0)
    TOKENS.labels(target, "completion").inc(measurement.output_tokens or 0)
    E2E.labels(target).observe(measurement.e2e_s)
    if measurement.ttft_s is not None:
        TTFT.labels(target).observe(measurement.ttft_s)
    if measurement.tpot_s is not None:
        TPOT.labels(target).observe(measurement.tpot_s)
