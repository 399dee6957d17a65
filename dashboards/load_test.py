"""The running Locust test, beside the gateway's view of the same requests."""

from grafana_foundation_sdk.builders import timeseries
from grafana_foundation_sdk.models.dashboard import Dashboard

from dashboards import queries as q
from dashboards.panels import Column, Unit, board, comparison, graph

_REQUESTS = "paceline_load_requests_total"
_TOKENS = "paceline_load_tokens_total"
_FIRST_TOKEN = "paceline_load_time_to_first_token_seconds"
_PER_TOKEN = "paceline_load_time_per_output_token_seconds"
_DURATION = "paceline_load_request_duration_seconds"
_ERROR = 'outcome="error"'
_TARGET = 'target=~"$target"'

client = q.Traffic(_TARGET, q.PER_SECOND)
gateway = q.Traffic(f'{q.ON_TARGET}, source="bench"', q.PER_SECOND)
# A test's series first appear when it starts, and `increase` would miss what they counted before their first scrape.
# So a series that is newer than the time range gives its last value instead.
whole_test = q.Traffic(_TARGET, f"(last_over_time(%s[$__range]) unless %s offset $__range) or {q.IN_RANGE}")


def _both_sides(title: str, description: str, unit: Unit, at_client: str, at_gateway: str) -> timeseries.Panel:
    return graph(title, description, unit, {"Locust: {{target}}": at_client, "gateway": at_gateway})


def _p95(title: str, description: str, client_histogram: str, gateway_histogram: str) -> timeseries.Panel:
    return _both_sides(
        f"{title}, p95",
        f"{description} The two sides have different buckets, so small gaps mean nothing.",
        Unit.SECONDS,
        client.percentile(95, client_histogram, "target"),
        gateway.percentile(95, gateway_histogram),
    )


def load_test() -> Dashboard:
    table = comparison(
        "As Locust saw it",
        "Over the time range, warm-ups included. The test's report has exact percentiles, without them.",
        [
            Column("Requests", Unit.COUNT, whole_test.sum(_REQUESTS, by="target")),
            Column("Failed", Unit.SHARE, whole_test.share(_REQUESTS, _ERROR, "target")),
            Column("First token, p50", Unit.SECONDS, whole_test.percentile(50, _FIRST_TOKEN, "target")),
            Column("First token, p95", Unit.SECONDS, whole_test.percentile(95, _FIRST_TOKEN, "target")),
            Column("Per token, p50", Unit.SECONDS, whole_test.percentile(50, _PER_TOKEN, "target")),
            Column("Per token, p95", Unit.SECONDS, whole_test.percentile(95, _PER_TOKEN, "target")),
            Column("Whole reply, mean", Unit.SECONDS, whole_test.mean(_DURATION, "target")),
            Column("Output tokens", Unit.COUNT, whole_test.sum(_TOKENS, q.COMPLETION, "target")),
        ],
    )
    traffic = [
        _both_sides(
            "Traffic",
            "Requests that ended. A test of a bare server shows only on Locust's side.",
            Unit.REQUESTS_PER_S,
            client.sum(_REQUESTS, by="target"),
            gateway.sum(q.REQUESTS),
        ),
        _both_sides(
            "Failed",
            "Locust also counts its own timeouts, lost connections and requests that were turned down as bad.",
            Unit.SHARE,
            client.share(_REQUESTS, _ERROR, "target"),
            gateway.share(q.REQUESTS, q.FAILED),
        ),
        _both_sides(
            "Output tokens a second",
            "Locust counts only the replies that succeeded.",
            Unit.TOKENS_PER_S,
            client.sum(_TOKENS, q.COMPLETION, "target"),
            gateway.sum(q.TOKENS, q.COMPLETION),
        ),
    ]
    latency = [
        _p95("First token", "Locust counts from when a request was due.", _FIRST_TOKEN, q.FIRST_TOKEN),
        _p95("Time per token", "Each reply's mean after the first token.", _PER_TOKEN, q.PER_TOKEN),
        _p95("Whole reply", "To the last byte of a good reply.", _DURATION, q.DURATION),
    ]
    load = [
        _both_sides(
            "Open requests",
            "The gateway's count takes in its queue, and traffic from every source.",
            Unit.COUNT,
            q.add_up(f"paceline_load_open_requests{{{_TARGET}}}", "target"),
            f"{q.inflight()} + {q.queued()}",
        ),
        graph(
            "Generator lag, p99",
            "How late Locust's timers fire. If it nears the times being measured, add workers.",
            Unit.SECONDS,
            {"{{target}}": client.percentile(99, "paceline_load_generator_lag_seconds", "target")},
        ),
    ]
    variables = ["target", "model", "variant", "backend"]
    description = "The running Locust test, beside the gateway's figures for benchmark traffic."
    return board("load-test", "Load test", description, variables, [[table], traffic, latency, load])
