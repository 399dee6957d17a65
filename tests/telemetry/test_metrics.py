"""The page at /metrics, judged by prometheus_client, and its cost on a large fleet."""

import asyncio

import prometheus_client
from hypothesis import given
from hypothesis import strategies as st
from prometheus_client.parser import text_string_to_metric_families

from gateway.fleet.status import fleet_status
from gateway.telemetry.exposition import Buckets, Family, Histogram, labels
from gateway.telemetry.incidents import Incidents
from gateway.telemetry.metrics import Metrics
from gateway.telemetry.traffic_metrics import SECONDS, TrafficMetrics
from tests.routing.support import Desk, config
from tests.telemetry.support import TARGET, record


def samples(*families):
    text = "".join(text for family in families for text in family.text())
    return [sample for family in text_string_to_metric_families(text) for sample in family.samples]


@given(st.lists(st.sampled_from(SECONDS) | st.floats(0, 5000)), st.text('ab"\\\n{},= é'))
def test_a_histogram_reads_as_prometheus_client_s_does(values, key):
    ours = Histogram(Buckets(SECONDS))
    theirs = prometheus_client.Histogram("t", "Time.", ["key"], buckets=SECONDS, registry=None)
    theirs.labels(key)
    for value in values:
        ours.observe(value)
        theirs.labels(key).observe(value)
    [expected] = theirs.collect()
    family = Family("t", "histogram", "Time.", [(labels(key=key), ours)])
    assert samples(family) == [sample for sample in expected.samples if sample.name != "t_created"]


def test_a_request_adds_to_its_own_series_only():
    metrics = TrafficMetrics()
    metrics.add(record(took_s=5, prompt=30, cached=20, output=7))
    shown = [sample for sample in samples(*metrics.families([TARGET, TARGET._replace(backend="e1")])) if sample.value]
    assert {(sample.labels["backend"], sample.labels["source"]) for sample in shown} == {("e0", "live")}
    assert [(sample.name, sample.value) for sample in shown if not sample.name.endswith(("_bucket", "_count"))] == [
        ("paceline_requests_total", 1),
        ("paceline_tokens_total", 30),
        ("paceline_tokens_total", 7),
        ("paceline_cached_tokens_total", 20),
        ("gen_ai_server_request_duration_seconds_sum", 5),
        ("paceline_prediction_error_ratio_sum", 1),
    ]


def test_models_that_come_and_go_leave_only_their_latest_series_behind():
    metrics = TrafficMetrics()
    for number in range(300):
        metrics.add(record("refused", sent=False, error="no_target", model=f"m{number}"))
    models = {sample.labels["model"] for sample in samples(*metrics.families([TARGET._replace(model="m0")]))}
    assert models == {"m0", *(f"m{number}" for number in range(200, 300))}


async def test_requests_finish_between_the_small_pieces_of_a_large_fleet_s_page():
    metrics = Metrics(Incidents())
    status = fleet_status(Desk(config(**{f"e{n}": {} for n in range(400)})).router)
    finished = []

    async def keep_serving():
        while True:
            finished.append(record("backend_error", sent=False, key=f"k{len(finished)}"))
            metrics.add(finished[-1])
            await asyncio.sleep(0)

    serving = asyncio.create_task(keep_serving())
    sizes = [len(piece) async for piece in metrics.page(status, ["team"], {})]
    serving.cancel()
    assert max(sizes) < sum(sizes) / 25
    assert len(finished) >= len(sizes) - 2
