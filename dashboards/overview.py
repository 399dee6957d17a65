"""What clients get from the gateway."""

from grafana_foundation_sdk.models.dashboard import Dashboard

from dashboards import queries as q
from dashboards.panels import Row, Unit, board, figure, graph, note
from dashboards.queries import by_key, in_range, per_second

_HOW_TO_FILL = (
    "The dashboards are empty until the gateway has traffic. "
    "To send it some, run `docker compose exec gateway paceline bench`."
)


def overview() -> Dashboard:
    headlines = [
        figure("Requests", "Requests that ended in the time range.", Unit.COUNT, in_range.sum(q.REQUESTS)),
        figure(
            "Failed",
            "The share that failed on a backend or were refused. Clients' own mistakes are not failures.",
            Unit.SHARE,
            in_range.share(q.REQUESTS, q.FAILED),
            red_from=0.05,
        ),
        figure(
            "First token, p95",
            "From arrival to the first output, queue included. Only a reply that its engine streams shows it.",
            Unit.SECONDS,
            in_range.percentile(95, q.FIRST_TOKEN),
        ),
        figure(
            "Time per token, p95",
            "Each reply's mean time for a token after the first.",
            Unit.SECONDS,
            in_range.percentile(95, q.PER_TOKEN),
        ),
        figure(
            "Output tokens",
            "Tokens written in the time range, reasoning included.",
            Unit.COUNT,
            in_range.sum(q.TOKENS, q.COMPLETION),
        ),
        figure(
            "Alerts firing",
            "Whatever the variables say. Prometheus's Alerts page names them.",
            Unit.COUNT,
            'count(ALERTS{alertname=~"Paceline.*", alertstate="firing"}) or vector(0)',
            red_from=1,
        ),
    ]
    traffic = [
        graph(
            "Traffic",
            "Requests by how they ended.",
            Unit.REQUESTS_PER_S,
            {"{{outcome}}": per_second.sum(q.REQUESTS, by="outcome")},
            stacked=True,
        ),
        graph(
            "Errors",
            "The share of requests that ended each way. One that failed over and then succeeded is no error.",
            Unit.SHARE,
            {
                outcome: per_second.share(q.REQUESTS, f'outcome="{outcome}"')
                for outcome in ("backend_error", "refused", "client_error")
            },
        ),
        graph(
            "Tokens a second",
            "Read and written. A request's tokens count when it ends.",
            Unit.TOKENS_PER_S,
            {"{{type}}": per_second.sum(q.TOKENS, by="type")},
        ),
    ]
    latency = [
        graph("First token", "From arrival to the first output.", Unit.SECONDS, per_second.percentiles(q.FIRST_TOKEN)),
        graph(
            "Time per token",
            "Each reply's mean after the first token.",
            Unit.SECONDS,
            per_second.percentiles(q.PER_TOKEN),
        ),
        graph(
            "Whole reply", "From arrival to the end of a good reply.", Unit.SECONDS, per_second.percentiles(q.DURATION)
        ),
    ]
    queue = [
        graph(
            "Open requests",
            "On a backend, and waiting in the gateway for room on one. Every source counts.",
            Unit.COUNT,
            {"on a backend": q.inflight(), "queued": q.queued()},
            stacked=True,
        ),
        graph("Queue wait", "Time in the gateway's own queue.", Unit.SECONDS, per_second.percentiles(q.QUEUE_WAIT)),
    ]
    keys = [
        graph(
            "Wait by key, p95",
            "Time in the gateway's queue. The variables do not narrow this row, and it is empty without API keys.",
            Unit.SECONDS,
            {q.KEY_LEGEND: by_key.percentile(95, "paceline_key_queue_wait_seconds", by="key")},
        ),
        graph(
            "Engine time by key",
            "Seconds of engine time in each second. Keys that are all waiting divide it by their shares.",
            Unit.COUNT,
            {q.KEY_LEGEND: by_key.sum("paceline_key_engine_seconds_total", by="key")},
            stacked=True,
        ),
        graph(
            "Tokens by key",
            "Read and written. Sixty times this is what `tokens_per_minute` limits.",
            Unit.TOKENS_PER_S,
            {q.KEY_LEGEND: by_key.sum("paceline_key_tokens_total", by="key")},
            stacked=True,
        ),
        graph(
            "Refusals by key",
            "Requests that the gateway declined, and why.",
            Unit.REQUESTS_PER_S,
            {"{{key}}: {{reason}}": by_key.sum("paceline_key_refusals_total", by="key, reason") + " > 0"},
        ),
    ]
    variables = ["model", "variant", "backend", "source"]
    rows: list[Row] = [[note(_HOW_TO_FILL)], headlines, traffic, latency, queue, keys]
    return board("overview", "Overview", "What clients get.", variables, rows)
