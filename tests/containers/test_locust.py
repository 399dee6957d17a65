"""The `locust` profile: a master and its workers, each in a container."""

import json

import pytest

from testbed.servers import eventually, http
from tests.containers.project import query

WORKERS = 2
RUN_FOLDER = "results/from-the-form"


@pytest.fixture
def locust(project):
    project.up(f"--scale=locust-worker={WORKERS}", "locust", "locust-worker")
    url = project.url("locust")
    eventually(lambda: len(http.get(f"{url}/stats/requests").json()["workers"]) == WORKERS, 120)
    yield url
    project.compose("stop", "locust", "locust-worker")


def test_a_run_from_the_form_uses_every_worker_and_reaches_prometheus(project, prometheus, locust):
    form = {"user_count": WORKERS, "spawn_rate": 100, "profile": "smoke", "target": "smollm2:int8", "out": RUN_FOLDER}
    assert http.post(f"{locust}/swarm", data=form).json()["success"]

    # The gateway's container sees the master's results, through the volume that they share.
    eventually(lambda: f"{RUN_FOLDER}/report.html" in project.execute("gateway", "find", "results"), 180)
    lines = project.execute("gateway", "cat", f"{RUN_FOLDER}/requests.jsonl").splitlines()
    records = [json.loads(line) for line in lines]
    assert [record for record in records if not record["ok"]] == []
    assert len({record["worker"] for record in records}) == WORKERS
    eventually(lambda: query(prometheus, "sum(paceline_load_requests_total)") == [len(records)])
