"""How a bare server is found from its address."""

import json

import pytest

from loadtests.client import targets
from loadtests.client.gateway import GatewayClient
from loadtests.errors import UsageError
from loadtests.workload.conversations import BenchWorkload
from loadtests.workload.profile import Profile
from tests.loadtests.support import web_server

MODELS = json.dumps({"data": [{"id": "served"}]})


def resolve(*specs):
    chosen, _ = targets.resolve(list(specs), None, BenchWorkload(Profile()))
    return chosen


def site(pages):
    return web_server(lambda request: (200, pages[request.path]) if request.path in pages else (404, ""))


@pytest.mark.parametrize(
    ("typed", "api"),
    [
        ("", "/v1"),
        ("/v1/", "/v1"),
        ("/v3", "/v3"),
        ("/v3/chat/completions", "/v3"),
        ("/engines/v1", "/engines/v1"),
        ("/v1beta/openai/", "/v1beta/openai"),
    ],
)
def test_a_versioned_base_is_kept(typed, api):
    with site({f"{api}/models": MODELS}) as url:
        (target,) = resolve(f"label={url}{typed}")
    assert (target.url, target.model) == (url + api, "served")


def test_series_that_sglang_repeats_by_rank_and_priority_are_counted_once():
    metrics = """
sglang:num_running_reqs{priority="",tp_rank="0"} 3.0
sglang:num_running_reqs{priority="1",tp_rank="0"} 3.0
sglang:num_running_reqs{priority="",tp_rank="1"} 3.0
sglang:num_queue_reqs{priority="",tp_rank="0"} 1.0
sglang:num_queue_reqs{priority="1",tp_rank="0"} 1.0
sglang:num_queue_reqs{priority="",tp_rank="1"} 1.0
"""
    with site({"/v1/models": MODELS, "/metrics": metrics}) as url:
        (target,) = resolve(f"m={url}")
    assert target.busy == 4


def test_servers_with_the_same_label_are_told_apart_by_address():
    with site({}) as first, site({}) as second:
        chosen = resolve(f"m={first}", f"m={second}", f"m={second}/v1")
    assert [target.name for target in chosen] == [f"m@{url.removeprefix('http://')}" for url in (first, second)]


@pytest.mark.parametrize(
    ("url", "message"),
    [
        ("http://me:hunter2@127.0.0.1:1", "put a key in PACELINE_API_KEY"),
        ("http://127.0.0.1:1?key=hunter2", "put a key in PACELINE_API_KEY"),
        ("ftp://127.0.0.1:1", "not an http or https URL"),
        ("http://127.0.0.1:99999", "not an http or https URL"),
    ],
)
def test_a_bad_address_is_refused_and_no_secret_in_it_is_shown(url, message):
    with pytest.raises(UsageError, match=message) as refusal:
        resolve(f"m={url}")
    assert "hunter2" not in str(refusal.value)


def test_the_key_is_not_sent_to_find_out_whether_a_host_is_a_gateway(monkeypatch):
    seen = []

    def answer(request):
        seen.append(request.headers["authorization"])
        return 404, ""

    monkeypatch.setenv("PACELINE_API_KEY", "secret")
    with web_server(answer) as url:
        assert GatewayClient(url).readiness() is None
    assert seen == [None]


def test_a_server_with_another_status_page_is_not_taken_for_a_gateway():
    with site({"/admin/backends": '{"backends": 2}'}) as url, pytest.raises(UsageError, match="not a Paceline gateway"):
        GatewayClient(url).status()
