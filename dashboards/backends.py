"""Each variant on each backend, side by side."""

from grafana_foundation_sdk.models.dashboard import Dashboard

from dashboards import queries as q
from dashboards.panels import Column, Unit, board, comparison, graph

_NAME = "{{model}}:{{variant}}@{{backend}}"
_SERVED = f'{q.now.selector}, backend!="none"'
now = q.Traffic(_SERVED, q.PER_SECOND)
in_range = q.Traffic(_SERVED, q.IN_RANGE)


def _share_of_traffic(traffic: q.Traffic) -> str:
    return f"{traffic.sum(q.REQUESTS, by=q.TARGET)} / on (model) group_left {traffic.sum(q.REQUESTS, by='model')}"


def backends() -> Dashboard:
    table = comparison(
        "Targets",
        "Over the time range. Routing sends each target different requests: `paceline bench` compares them fairly.",
        [
            Column("Requests", Unit.COUNT, in_range.sum(q.REQUESTS, by=q.TARGET)),
            Column("Share of model", Unit.SHARE, _share_of_traffic(in_range)),
            Column("Failed", Unit.SHARE, in_range.share(q.REQUESTS, q.FAILED, q.TARGET)),
            Column("First token, p50", Unit.SECONDS, in_range.percentile(50, q.FIRST_TOKEN, q.TARGET)),
            Column("First token, p95", Unit.SECONDS, in_range.percentile(95, q.FIRST_TOKEN, q.TARGET)),
            Column("Per token, p50", Unit.SECONDS, in_range.percentile(50, q.PER_TOKEN, q.TARGET)),
            Column("Per token, p95", Unit.SECONDS, in_range.percentile(95, q.PER_TOKEN, q.TARGET)),
            Column("Whole reply, mean", Unit.SECONDS, in_range.mean(q.DURATION, q.TARGET)),
            Column("Output tokens", Unit.COUNT, in_range.sum(q.TOKENS, q.COMPLETION, q.TARGET)),
        ],
    )
    traffic = [
        graph(
            "Traffic",
            "Requests, counted on the target of their last attempt.",
            Unit.REQUESTS_PER_S,
            {_NAME: now.sum(q.REQUESTS, by=q.TARGET)},
        ),
        graph(
            "Share of traffic",
            "Of the model's requests on the chosen targets.",
            Unit.SHARE,
            {_NAME: _share_of_traffic(now)},
        ),
        graph(
            "Failed",
            "The share of a target's requests that ended in a failure there.",
            Unit.SHARE,
            {_NAME: now.share(q.REQUESTS, q.FAILED, q.TARGET)},
        ),
    ]
    latency = [
        graph(
            f"{title}, p{percent}",
            description,
            Unit.SECONDS,
            {_NAME: now.percentile(percent, histogram, q.TARGET)},
        )
        for title, description, histogram in (
            ("First token", "From arrival to the first output, queue included.", q.FIRST_TOKEN),
            ("Time per token", "Each reply's mean after the first token.", q.PER_TOKEN),
        )
        for percent in (50, 95)
    ]
    work = [
        graph(
            "Output tokens a second",
            "Over all of a target's requests. A request's tokens count when it ends.",
            Unit.TOKENS_PER_S,
            {_NAME: now.sum(q.TOKENS, q.COMPLETION, q.TARGET)},
        ),
        graph(
            "Queue wait, p95",
            "Time in the gateway's queue, of the requests that then went to this target.",
            Unit.SECONDS,
            {_NAME: now.percentile(95, q.QUEUE_WAIT, q.TARGET)},
        ),
    ]
    engines = [
        graph(title, f"{about} An engine that does not report it has no line.", unit, {"{{backend}}": query})
        for title, about, unit, query in (
            (
                "Running in the engine",
                "The engine's own count, with other clients' requests.",
                Unit.COUNT,
                q.backend_gauge("paceline_engine_running_requests"),
            ),
            (
                "Waiting in the engine",
                "The engine's own queue.",
                Unit.COUNT,
                q.backend_gauge("paceline_engine_waiting_requests"),
            ),
            (
                "KV cache in use",
                "Near 100%, an engine queues or evicts requests.",
                Unit.SHARE,
                q.backend_gauge("paceline_engine_cache_usage_ratio"),
            ),
        )
    ]
    variables = ["model", "variant", "backend", "source"]
    rows = [table], traffic, latency, work, engines
    return board("backends", "Backends compared", "Each variant on each backend, side by side.", variables, *rows)
