"""The running test's client-side figures, for Prometheus. Warm-ups count, as they do in the gateway's own."""

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram

from loadtests.generator.player import WorkerReport

REGISTRY = CollectorRegistry()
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
    for record in report.records:
        REQUESTS.labels(target, "ok" if record.ok else "cancelled" if record.cancelled else "error").inc()
        if record.ok:
            TOKENS.labels(target, "prompt").inc(record.prompt_tokens or 0)
            TOKENS.labels(target, "completion").inc(record.output_tokens or 0)
            for histogram, seconds in ((TTFT, record.ttft_s), (TPOT, record.tpot_s), (E2E, record.e2e_s)):
                if seconds is not None:
                    histogram.labels(target).observe(seconds)
