"""The committed dashboards, the alerts, .env.example and the manual's lists keep in step with their sources."""

import json
import re
from typing import get_args

import pytest
from prometheus_client.parser import text_string_to_metric_families

from dashboards.generate import FOLDER, files
from gateway.telemetry.why.breakdown import Breakdown
from gateway.telemetry.why.causes import Cause
from gateway.wire.adjustments import Adjustment
from loadtests.generator.metrics import REGISTRY
from testbed.loading_engine import Device
from testbed.servers import config_for, eventually
from tests.docs.pages import code_spans, page, section
from tests.stack.support import BOARDS, OVERLAYS, PROMETHEUS, ROOT, compose_files, data_panels, read_yaml, run, tool

METRIC = r"(?:paceline|gen_ai)_\w+"
SUFFIXES = {"counter": "_total"}


def listed_metrics():
    """Each metric's type and labels. A list's first line gives both, and an item may add labels with "by"."""
    listed = {}
    for opening, items in re.findall(r"(?ms)^([^\n]*):\n\n(- .*?)\n\n", section("metrics", "Metrics")):
        kind = opening.split()[0].lower().removesuffix("s")
        for item in items.split("\n- "):
            names = [span for span in code_spans(item) if re.fullmatch(METRIC, span)]
            labels = {*code_spans(opening), *code_spans(item)} - set(names)
            listed |= dict.fromkeys(names, (kind, labels))
    return listed


@pytest.fixture(scope="module")
def gateway(module_rig):
    config = config_for(module_rig.engine(), max_concurrency=4) | {"server": {"api_keys": ["key"]}}
    config["backends"]["own"] = Device(module_rig.folder / "device").backend("m", start="always")
    gateway = module_rig.gateway(config)
    gateway.chat(headers={"authorization": "Bearer key"}).raise_for_status()
    return gateway


@pytest.fixture(scope="module")
def exported(gateway):
    families = text_string_to_metric_families(gateway.get("/metrics").text)
    return {one.name + SUFFIXES.get(one.type, ""): one for one in families if not one.name.startswith("process_")}


def test_the_page_lists_every_metric_with_its_type_and_labels(exported):
    actual = {name: (one.type, set(one.samples[0].labels) - {"le"}) for name, one in exported.items()}
    assert listed_metrics() == actual


def test_the_page_lists_every_metric_of_a_load_test():
    names = {one.name + SUFFIXES.get(one.type, "") for one in REGISTRY.collect()}
    assert set(re.findall(METRIC, section("metrics", "Load-test metrics"))) == names


def test_the_manual_lists_every_route(gateway):
    def unnamed(path):
        return re.sub(r"{.*?}", "{}", path)

    table = "\n".join(line for line in section("clients", "Routes").splitlines() if line.startswith("|"))
    listed = {unnamed(span.split()[-1]) for span in code_spans(table)}
    described = set(map(unnamed, gateway.get("/openapi.json").json()["paths"]))
    assert listed == described | {"/", "/docs", "/openapi.json"}


def test_the_manual_lists_every_header_adjustment_and_cause():
    header = re.compile(r"x-paceline-[a-z-]+")
    source = "".join(path.read_text() for path in ROOT.glob("gateway/api/*.py"))
    assert set(header.findall(page("clients"))) == set(header.findall(source))
    assert set(get_args(Adjustment)) <= set(code_spans(section("clients", "What the gateway adjusts")))
    assert {*Cause, *Breakdown.__struct_fields__} <= set(code_spans(page("console")))


def test_the_page_lists_every_field_of_the_request_log(gateway):
    line = eventually(lambda: re.search(r"(?m)^\{.*\}$", gateway.log.read_text()))[0]
    items = section("metrics", "The request log").partition("\n- ")[2]
    assert code_spans(items) == list(json.loads(line))


def test_every_alert_is_on_the_page_and_is_seen_to_fire():
    alerts = set(re.findall(r"alert: (\w+)", (PROMETHEUS / "alerts.yml").read_text()))
    cases = [case for test in read_yaml(PROMETHEUS / "alerts.test.yml")["tests"] for case in test["alert_rule_test"]]
    assert alerts == set(re.findall(r"`(Paceline\w+)`", section("metrics", "Alerts")))
    assert alerts == {one["alertname"] for one in cases if "exp_alerts" in one}


def test_the_example_settings_are_the_ones_that_compose_reads():
    text = "".join((ROOT / file).read_text() for file in compose_files(*OVERLAYS))
    example = dict(re.findall(r"(?m)^#(\w+)=(.*)", (ROOT / ".env.example").read_text()))
    read = {*re.findall(r"\$\{(\w+)", text), *re.findall(r"(?m)^ +([A-Z_]+):$", text)}
    assert example.keys() - {"COMPOSE_FILE", "COMPOSE_PROFILES"} == read
    assert set(re.findall(r"\$\{(\w+):-(.*?)}", text)) <= example.items()


@pytest.mark.slow
def test_promtool_passes_the_config_the_alerts_and_the_metrics(gateway):
    run(tool("promtool"), "check", "config", PROMETHEUS / "prometheus.yml")
    run(tool("promtool"), "test", "rules", PROMETHEUS / "alerts.test.yml")
    run(tool("promtool"), "check", "metrics", input=gateway.get("/metrics").text)


def test_the_committed_dashboards_are_what_make_dashboards_writes():
    assert {path.name: path.read_text() for path in FOLDER.iterdir()} == files()


@pytest.mark.parametrize("board", BOARDS.values(), ids=BOARDS)
def test_panels_are_described_and_ask_only_for_what_exists(board, exported):
    variables = {variable["name"] for variable in board["templating"]["list"]}
    assert variables >= {"model", "variant", "backend"}
    for panel in data_panels(board):
        assert panel["description"], panel["title"]
        assert "unit" in json.dumps(panel["fieldConfig"]) or panel["type"] == "state-timeline", panel["title"]
    queries = " ".join(target["expr"] for panel in data_panels(board) for target in panel["targets"])
    assert set(re.findall(r"\$([a-z]+)", queries)) == variables
    known = exported.keys() | {one.name + SUFFIXES.get(one.type, "") for one in REGISTRY.collect()}
    assert set(re.findall(r"\b((?:paceline|gen_ai)_\w+?)(?:_bucket|_sum|_count)?\b", queries)) <= known


@pytest.mark.parametrize("source", ["live", "bench"])
def test_series_exist_before_their_first_request(exported, source):
    """Otherwise `rate()` misses the first ones, and an alert misses a fault that begins with a burst."""

    def has(name, **labels):
        return any((labels | {"source": source}).items() <= one.labels.items() for one in exported[name].samples)

    assert has("paceline_requests_total", backend="e0", outcome="backend_error")
    assert has("paceline_requests_total", backend="none", outcome="refused")
    assert has("paceline_refusals_total", reason="queue_full")
    assert has("gen_ai_server_time_to_first_token_seconds", le="2.0")
