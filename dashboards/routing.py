"""Why requests go where they go, and how much room is left."""

from grafana_foundation_sdk.models.dashboard import Dashboard

from dashboards import queries as q
from dashboards.panels import Row, Unit, board, graph, states
from dashboards.queries import per_second

_PREDICTION_ERROR = "paceline_prediction_error_ratio"
_INFLIGHT_OVER_LIMIT = (
    "sum by (instance, backend) (paceline_inflight_requests) / on (instance, backend) paceline_backend_limit"
)

# Failovers have no source label, and refusals have no target.
_failovers = q.Traffic(q.ON_TARGET, q.PER_SECOND)
_refusals = q.Traffic(f"{q.MODEL}, {q.SOURCE}", q.PER_SECOND)


def _by_backend(counter: str, matcher: str = "") -> str:
    return per_second.sum(counter, matcher, by="backend")


def routing() -> Dashboard:
    health = [
        states(
            "Health",
            "A target is up while its backend passes its probes, has the variant and is not drained.",
            q.TARGET_LEGEND,
            f"min by ({q.TARGET}) (paceline_target_up{{{q.ON_TARGET}}})",
            {"down": "red", "up": "green"},
        ),
        states(
            "Breaker",
            "It opens when requests fail in a row, and is half-open when a trial is due. The worst replica's shows.",
            q.BACKEND_LEGEND,
            q.backend_gauge("paceline_breaker_state"),
            {"closed": "green", "half-open": "yellow", "open": "red"},
        ),
    ]
    capacity = [
        graph(
            "Use against limit",
            "Open requests over the backend's limit, on the fullest replica. One with no known limit has no line.",
            Unit.SHARE,
            {q.BACKEND_LEGEND: q.backend_gauge(_INFLIGHT_OVER_LIMIT)},
        ).axis_soft_max(1),
        graph(
            "Open requests and limit",
            "The limit is configured, reported by the engine, or learned. Each replica applies it alone.",
            Unit.COUNT,
            {q.BACKEND_LEGEND: q.inflight("backend"), "{{backend}} limit": q.backend_gauge("paceline_backend_limit")},
        ),
        graph(
            "Queue against limit",
            "Queued requests over `routing.max_queue`, on the fullest replica. At 100% requests are refused.",
            Unit.SHARE,
            {"queue": f"max({q.queued('instance')} / on (instance) paceline_queue_limit)"},
        ).axis_soft_max(1),
    ]
    failures = [
        graph(
            "Failovers",
            "Attempts that failed on this backend and were followed by another. Every source counts.",
            Unit.REQUESTS_PER_S,
            {q.BACKEND_LEGEND: _failovers.sum("paceline_failovers_total", by="backend")},
        ),
        graph(
            "Refusals",
            "Requests that the gateway declined, by the error code that the client got.",
            Unit.REQUESTS_PER_S,
            {"{{reason}}": _refusals.sum("paceline_refusals_total", by="reason")},
            stacked=True,
        ),
    ]
    predictions = [
        graph(
            "Prefix hits",
            "The share of a backend's requests that began like one it had been sent before.",
            Unit.SHARE,
            {q.BACKEND_LEGEND: q.ratio(_by_backend("paceline_prefix_hits_total"), _by_backend(q.REQUESTS))},
        ),
        graph(
            "Cached prompt tokens",
            "The share that the engine says came from its cache. It is 0 for an engine that does not say.",
            Unit.SHARE,
            {q.BACKEND_LEGEND: q.ratio(_by_backend("paceline_cached_tokens_total"), _by_backend(q.TOKENS, q.PROMPT))},
        ),
        graph(
            "Prediction error",
            "How far the predicted time on the backend was from the actual one, as a share of the actual.",
            Unit.SHARE,
            {
                "{{backend}} p50": per_second.percentile(50, _PREDICTION_ERROR, "backend"),
                "{{backend}} p90": per_second.percentile(90, _PREDICTION_ERROR, "backend"),
            },
        ),
    ]
    variables = ["model", "variant", "backend", "source"]
    rows: list[Row] = [health, capacity, failures, predictions]
    return board("routing", "Routing and capacity", "Health, room, and how well routing predicts.", variables, rows)
