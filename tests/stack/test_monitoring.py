"""A real Prometheus, on our config, watches a real gateway under Compose's Locust commands while an engine fails."""

import json
import math
import re
import shutil
import statistics
import sys
import time
from dataclasses import dataclass

import pytest

from gateway.telemetry import traffic_metrics as gateway_metrics
from loadtests.generator import metrics as load_metrics
from loadtests.run.launch import LOCUSTFILE
from testbed.loading_engine import Device
from testbed.servers import GatewayProcess, Rig, ServerProcess, eventually, free_port, http
from tests.stack.support import BOARDS, PROMETHEUS, compose, data_panels, swap, tool

pytestmark = [pytest.mark.slow, pytest.mark.timeout(600)]

PROFILE = "rate: 5\nturns: 2\nprefix_tokens: 200\noutput_tokens: [10, 30]\nwarmup_s: 0\nrepeats: 1\nduration_s: 600\n"
KEY = "sk-load-test"
QUERIES = {
    f"{name}: {panel['title']} {target['refId']}": target
    for name, board in BOARDS.items()
    for panel in data_panels(board)
    for target in panel["targets"]
}


@dataclass
class Watched:
    prometheus: ServerProcess
    gateway: GatewayProcess
    records: list = None  # Locust's own
    end: float = 0  # of the dashboards' time range

    @property
    def cancelled(self):
        return sum(record["cancelled"] for record in self.records)

    def next_scrape(self, job, after):
        return eventually(lambda: self.values(f'timestamp(up{{job="{job}"}}) > {after} and up == 1'), 60)[0]

    def ask(self, path, **parameters):
        reply = self.prometheus.get(f"/api/v1/{path}", params=parameters)
        assert reply.is_success, reply.text
        return reply.json()["data"]

    def query(self, query, instant=True, **chosen):
        """As Grafana asks it, with every variable at All unless it is chosen."""
        variables = {"__range": "900s", "__rate_interval": "20s"} | chosen
        query = re.sub(r"\$(\w+)", lambda name: variables.get(name[1], ".*"), query)
        if instant:
            return self.ask("query", query=query, **{"time": self.end} if self.end else {})["result"]
        return self.ask("query_range", query=query, start=self.end - 900, end=self.end, step=5)["result"]

    def values(self, query, instant=True, **chosen):
        series = self.query(query, instant, **chosen)
        numbers = [float(value) for one in series for _, value in ([one["value"]] if instant else one["values"])]
        return [number for number in numbers if math.isfinite(number)]

    def shown(self, board, title, **chosen):
        """The one number in a panel, or in a column of the board's table."""
        panels = data_panels(BOARDS[board])
        columns = [each["properties"][0]["value"] for each in panels[0]["fieldConfig"]["overrides"]]
        if title in columns:
            target = panels[0]["targets"][columns.index(title)]
        else:
            (target,) = next(panel["targets"] for panel in panels if panel["title"] == title)
        (value,) = self.values(target["expr"], source="bench", **chosen)
        return value


def start_locust(rig, gateway, metrics_port):
    services, web_port, port = compose(profile="locust")["services"], free_port(), free_port()
    here = {"http://gateway:4000": gateway.url, "0.0.0.0": "127.0.0.1", "8089": web_port, "9646": metrics_port}

    def command(name):
        words = [swap(word, here | {"=locust": "=127.0.0.1"}) for word in services[name]["command"]]
        return [sys.executable, "-m", *services[name]["entrypoint"], "-f", LOCUSTFILE, *words]

    flags = ["--master-bind-host=127.0.0.1", f"--master-bind-port={port}", "--out", rig.folder / "run"]
    rig.start([*command("locust-worker"), f"--master-port={port}"], port, {"PACELINE_API_KEY": KEY})
    master = rig.start([*command("locust"), *flags], web_port, {"PACELINE_API_KEY": KEY}).wait("/")
    eventually(lambda: master.get("/stats/requests").json()["workers"], 120)
    return master


def start_prometheus(rig, gateway, metrics_port):
    addresses = {"gateway:4000": f"127.0.0.1:{gateway.port}", "locust:9646": f"127.0.0.1:{metrics_port}"}
    config, port = (
        rig.write("prometheus.yml", swap((PROMETHEUS / "prometheus.yml").read_text(), addresses)),
        free_port(),
    )
    shutil.copy(PROMETHEUS / "alerts.yml", rig.folder)
    flags = [f"--config.file={config}", f"--storage.tsdb.path={rig.folder}/data"]
    return rig.start([tool("prometheus"), *flags, f"--web.listen-address=127.0.0.1:{port}"], port).wait("/-/ready")


def inject_faults(gateway, engine):
    """Streams that break, which their clients see; then errors before any output, which fail over."""
    eventually(lambda: gateway.metric("paceline_requests_total", backend="fast", outcome="ok") >= 10, 90)
    engine.set(fault="cut")
    eventually(lambda: gateway.metric("paceline_requests_total", outcome="backend_error") >= 4, 90)
    engine.set(fault="http500")
    eventually(lambda: gateway.metric("paceline_failovers_total"), 90)
    engine.set(fault="none")


@pytest.fixture(scope="module")
def watched():
    tool("prometheus")
    with Rig() as rig:
        fast = rig.engine(step=0.006, prefill_rate=20000, cache_tokens=100_000)
        slow = ["--step=0.025", "--prefill-rate=4000", "--cache-tokens=100000", "--dialect=sglang", "--slots=16"]
        backends = {
            "fast": {"kind": "vllm", "url": fast.url, "max_concurrency": 32, "health": {"cooldown_s": 0.5}},
            "slow": Device(rig.folder / "device").backend("m", *slow, kind="sglang", start="always"),
        }
        variants = {"a": {"checkpoint": "m", "backends": ["fast"]}, "b": {"checkpoint": "m", "backends": ["slow"]}}
        server = {"api_keys": [{"key": KEY, "admin": True}]}
        gateway = rig.gateway({"backends": backends, "models": {"m": {"variants": variants}}, "server": server})
        metrics_port = free_port()
        watched = Watched(start_prometheus(rig, gateway, metrics_port), gateway)
        locust = start_locust(rig, gateway, metrics_port)
        eventually(lambda: watched.values("up") == [1, 1], 60)

        form = {"user_count": 1, "spawn_rate": 1, "target": "m", "profile": rig.write("load.yaml", PROFILE)}
        assert http.post(f"{locust.url}/swarm", data=form | {"host": gateway.url}).json()["success"]
        eventually(lambda: watched.values("paceline_load_requests_total"), 60)
        inject_faults(gateway, fast)
        assert gateway.chat(headers={"x-paceline-ttft-ms": "0.001", "x-api-key": KEY}).status_code == 429
        eventually(lambda: sum(watched.values("paceline_load_requests_total")) >= 100, 120)
        locust.post("/stop", timeout=120).raise_for_status()
        eventually((rig.folder / "run/summary.json").exists, 120)
        watched.records = [json.loads(line) for line in (rig.folder / "run/requests.jsonl").read_text().splitlines()]

        # `increase` extrapolates from the last scrape to the end of the range, so the range ends on one.
        watched.end = watched.next_scrape("paceline", watched.next_scrape("locust", time.time()))
        yield watched


def test_every_query_of_every_panel_returns_data(watched):
    assert len(QUERIES) > 50
    assert [name for name, target in QUERIES.items() if not watched.values(target["expr"], target["instant"])] == []


@pytest.mark.parametrize(
    "name",
    [
        "overview: Errors A",
        "overview: Engine time by key A",
        "overview: Tokens by key A",
        "overview: Refusals by key A",
        "routing: Failovers A",
        "routing: Refusals A",
        "routing: Prefix hits A",
        "routing: Cached prompt tokens A",
        "load-test: Failed A",
        "load-test: Failed B",
    ],
)
def test_what_happened_shows(watched, name):
    assert max(watched.values(QUERIES[name]["expr"], instant=False)) > 0


def test_variables_have_choices_and_narrow_the_panels(watched):
    offered = {}
    for variable in (each for board in BOARDS.values() for each in board["templating"]["list"]):
        series, label = re.fullmatch(r"label_values\((.*), (\w+)\)", variable["query"]).groups()
        offered[variable["name"]] = {one["metric"][label] for one in watched.query(series)}
    assert offered == {
        "model": {"m"},
        "variant": {"a", "b"},
        "backend": {"fast", "slow"},
        "source": {"live", "bench"},
        "target": {"m"},
    }
    for name, target in QUERIES.items():
        series = watched.query(target["expr"], target["instant"], variant="b")
        assert {one["metric"].get("backend", "slow") for one in series} <= {"slow"}, name


def assert_percentile(shown, percent, samples, buckets):
    """A histogram knows no more than the bucket."""
    ordered = sorted(samples)
    rank = math.ceil(len(ordered) * percent / 100) - 1
    low, high = ordered[max(0, rank - 1)], ordered[min(len(ordered) - 1, rank + 1)]
    assert max([0, *(edge for edge in buckets if edge < low)]) <= shown <= min(edge for edge in buckets if edge >= high)


def failed(records):
    return sum(not record["ok"] and not record["cancelled"] for record in records)


def test_the_overview_s_headlines_match_the_run_s_records(watched):
    """A request that was open when the test stopped may not have reached the gateway, or may have ended there."""
    records, requests = watched.records, watched.shown("overview", "Requests")
    assert requests == pytest.approx(len(records), abs=watched.cancelled + 1e-6)
    assert watched.shown("overview", "Failed") * requests == pytest.approx(failed(records))
    # A stream that ends early has no usage, so the gateway estimates it. The broken ones had three tokens.
    unreported = watched.shown("overview", "Output tokens") - sum(one["output_tokens"] for one in records if one["ok"])
    assert 0 < unreported <= 6 * failed(records) + 30 * watched.cancelled

    log = [json.loads(line) for line in watched.gateway.log.read_text().splitlines() if '"source":"bench"' in line]
    assert {line["id"] for line in log} >= {record["request_id"] for record in records if not record["cancelled"]}
    first_s = [line["ttft_s"] for line in log if line["ttft_s"]]
    each_s = [(one["e2e_s"] - one["ttft_s"]) / (one["output_tokens"] - 1) for one in log if one["outcome"] == "ok"]
    assert_percentile(watched.shown("overview", "First token, p95"), 95, first_s, gateway_metrics.SECONDS)
    assert_percentile(watched.shown("overview", "Time per token, p95"), 95, each_s, gateway_metrics.TOKEN_SECONDS)


@pytest.mark.parametrize("backend", ["fast", "slow"])
def test_the_backends_table_matches_the_run_s_records(watched, backend):
    own = [record for record in watched.records if record["backend"] == backend]
    requests = watched.shown("backends", "Requests", backend=backend)
    assert requests == pytest.approx(len(own), abs=watched.cancelled + 1e-6)
    assert watched.shown("backends", "Failed", backend=backend) * requests == pytest.approx(failed(own))
    shares = watched.query(QUERIES["backends: Targets B"]["expr"], source="bench")
    (share,) = [float(one["value"][1]) for one in shares if one["metric"]["backend"] == backend]
    assert share * len(watched.records) == pytest.approx(requests, abs=watched.cancelled + 1e-6)


def test_the_load_test_s_table_matches_the_run_s_records(watched):
    good = [record for record in watched.records if record["ok"]]
    assert watched.shown("load-test", "Requests") == len(watched.records)
    assert watched.shown("load-test", "Failed") == pytest.approx(failed(watched.records) / len(watched.records))
    assert watched.shown("load-test", "Output tokens") == sum(record["output_tokens"] for record in good)
    mean_s = statistics.fmean(record["e2e_s"] for record in good)
    assert watched.shown("load-test", "Whole reply, mean") == pytest.approx(mean_s)
    for title, field in (("First token", "ttft_s"), ("Per token", "tpot_s")):
        for percent in (50, 95):
            shown = watched.shown("load-test", f"{title}, p{percent}")
            assert_percentile(shown, percent, [record[field] for record in good], load_metrics.BUCKETS_S)


def test_the_rules_read_real_series(watched):
    (group,) = watched.ask("rules")["groups"]
    assert "err" not in {rule["health"] for rule in group["rules"]} and watched.query("backend:paceline_required:info")
    for rule in group["rules"]:
        for series in re.findall(r"(?<![\w:])(?:paceline_\w+|gen_ai_\w+|up)\b(?:\{.*?\})?", rule["query"]):
            assert watched.query(series), series
