"""Prometheus and Grafana, with the files that Compose mounts into them."""

import re
import shlex

from testbed.servers import eventually, http
from tests.containers.project import query
from tests.stack.support import BOARDS

BENCH_REQUESTS = 'sum(paceline_requests_total{source="bench", outcome="ok"})'


def test_prometheus_scrapes_the_gateway_and_has_the_alerts(prometheus):
    eventually(lambda: query(prometheus, 'paceline_target_up{job="paceline"}') == [1, 1])
    (group,) = http.get(f"{prometheus}/api/v1/rules").json()["data"]["groups"]
    assert "PacelineBackendDown" in {rule["name"] for rule in group["rules"]}


def test_the_command_on_the_overview_fills_the_dashboards_and_writes_a_report(project, gateway, prometheus):
    note = BOARDS["overview"]["panels"][0]["options"]["content"]
    service, *command = shlex.split(re.search("`docker compose exec (.*)`", note)[1])
    (before,) = eventually(lambda: query(prometheus, BENCH_REQUESTS))

    report = re.search(r"\S+report\.html", project.execute(service, *command))[0]
    eventually(lambda: query(prometheus, f"{BENCH_REQUESTS} > {before}"))
    assert "<svg" in project.execute(service, "cat", report)


def test_grafana_shows_each_dashboard_without_a_login(grafana):
    for board in BOARDS.values():
        url = f"{grafana}/api/dashboards/uid/{board['uid']}"
        eventually(lambda url=url: http.get(url).is_success)
        panels = http.get(url).json()["dashboard"]["panels"]
        assert [panel["id"] for panel in panels] == [panel["id"] for panel in board["panels"]], board["title"]


def test_grafana_reads_the_gateway_s_metrics_through_the_dashboards_data_source(grafana):
    source = BOARDS["overview"]["panels"][-1]["datasource"]
    targets_up = {"refId": "A", "datasource": source, "expr": "sum(paceline_target_up)", "instant": True}

    def ask_grafana():
        return http.post(f"{grafana}/api/ds/query", json={"from": "now-1m", "to": "now", "queries": [targets_up]})

    def values():
        frames = ask_grafana().json()["results"]["A"]["frames"]
        # A frame's columns are its times and then its values.
        return [column for frame in frames for column in frame["data"]["values"][1:]]

    eventually(lambda: ask_grafana().is_success, 120)  # Grafana can be healthy before its plugins are loaded.
    eventually(lambda: values() == [[2]])
