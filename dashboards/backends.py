"""Each variant on each backend, side by side."""

from grafana_foundation_sdk.builders import timeseries
from grafana_foundation_sdk.models.dashboard import Dashboard

from dashboards import queries as q
from dashboards.panels import Column, Row, Unit, board, comparison, graph, states

_SERVED = f'{q.CHOSEN}, backend!="none"'
per_second = q.Traffic(_SERVED, q.PER_SECOND)
in_range = q.Traffic(_SERVED, q.IN_RANGE)


def _share_of_traffic(traffic: q.Traffic) -> str:
    of_target = traffic.sum(q.REQUESTS, by=q.TARGET)
    of_model = traffic.sum(q.REQUESTS, by="model")
    return f"{of_target} / on (model) group_left {of_model}"


def _percentiles(title: str, description: str, histogram: str) -> list[timeseries.Panel]:
    panels = []
    for percent in (50, 95):
        lines = {q.TARGET_LEGEND: per_second.percentile(percent, histogram, q.TARGET)}
        panels.append(graph(f"{title}, p{percent}", description, Unit.SECONDS, lines))
    return panels


def _engine_gauge(title: str, description: str, unit: Unit, gauge: str) -> timeseries.Panel:
    lines = {q.BACKEND_LEGEND: q.backend_gauge(gauge)}
    return graph(title, f"{description} An engine that does not report it has no line.", unit, lines)


def _turns() -> Row:
    only = "Only for engines that the gateway starts and stops."
    phase_colours = {"stopped": "text", "starting": "yellow", "running": "green", "draining": "blue", "stopping": "red"}
    phase_code = " + ".join(
        f'{code} * max by (backend) (paceline_backend_phase{{phase="{phase}"}})'
        for code, phase in enumerate(phase_colours)
    )
    starts = 'increase(paceline_backend_starts_total{outcome="%s"}[5m])'
    return [
        states(
            "Turns",
            f"Which engine has its device. {only}",
            q.BACKEND_LEGEND,
            q.backend_gauge(phase_code),
            phase_colours,
        ),
        graph(
            "Starts in 5 minutes",
            f"Many starts mean that much of the device's time goes into swaps. {only}",
            Unit.COUNT,
            {
                q.BACKEND_LEGEND: q.backend_gauge(starts % "ok", "sum"),
                f"{q.BACKEND_LEGEND}, failed": q.backend_gauge(starts % "failed", "sum"),
                f"{q.BACKEND_LEGEND}, crashed": q.backend_gauge("increase(paceline_backend_crashes_total[5m])", "sum"),
            },
        ),
        graph(
            "Time to load",
            f"From the start of the engine to its first passed probe, at its last start. {only}",
            Unit.SECONDS,
            {q.BACKEND_LEGEND: q.backend_gauge("paceline_backend_load_seconds")},
        ),
        graph(
            "Time spent loading",
            f"The share of the time in which the engine was starting. {only}",
            Unit.SHARE,
            {q.BACKEND_LEGEND: q.backend_gauge(q.PER_SECOND % "paceline_backend_loading_seconds_total")},
        ),
    ]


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
            {q.TARGET_LEGEND: per_second.sum(q.REQUESTS, by=q.TARGET)},
        ),
        graph(
            "Share of traffic",
            "Of the model's requests on the chosen targets.",
            Unit.SHARE,
            {q.TARGET_LEGEND: _share_of_traffic(per_second)},
        ),
        graph(
            "Failed",
            "The share of a target's requests that ended in a failure there.",
            Unit.SHARE,
            {q.TARGET_LEGEND: per_second.share(q.REQUESTS, q.FAILED, q.TARGET)},
        ),
    ]
    latency = [
        *_percentiles("First token", "From arrival to the first output, queue included.", q.FIRST_TOKEN),
        *_percentiles("Time per token", "Each reply's mean after the first token.", q.PER_TOKEN),
    ]
    work = [
        graph(
            "Output tokens a second",
            "Over all of a target's requests. A request's tokens count when it ends.",
            Unit.TOKENS_PER_S,
            {q.TARGET_LEGEND: per_second.sum(q.TOKENS, q.COMPLETION, q.TARGET)},
        ),
        graph(
            "Queue wait, p95",
            "Time in the gateway's queue, of the requests that then went to this target.",
            Unit.SECONDS,
            {q.TARGET_LEGEND: per_second.percentile(95, q.QUEUE_WAIT, q.TARGET)},
        ),
    ]
    engines = [
        _engine_gauge(
            "Running in the engine",
            "The engine's own count, with other clients' requests.",
            Unit.COUNT,
            "paceline_engine_running_requests",
        ),
        _engine_gauge(
            "Waiting in the engine",
            "The engine's own queue.",
            Unit.COUNT,
            "paceline_engine_waiting_requests",
        ),
        _engine_gauge(
            "KV cache in use",
            "Near 100%, an engine queues or evicts requests.",
            Unit.SHARE,
            "paceline_engine_cache_usage_ratio",
        ),
    ]
    variables = ["model", "variant", "backend", "source"]
    rows: list[Row] = [[table], traffic, latency, work, engines, _turns()]
    return board("backends", "Backends compared", "Each variant on each backend, side by side.", variables, rows)
