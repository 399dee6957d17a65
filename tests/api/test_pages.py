"""What web pages can do to a gateway that has no keys. The headers are those that each kind of client sends."""

import pytest

from gateway.api.routes import ROUTES
from testbed.servers import config_for, http

HELLO = {"model": "m", "max_tokens": 2, "messages": [{"role": "user", "content": "Hello"}]}
BROWSER = {"accept-language": "en"}
OVER_TLS = BROWSER | {"sec-fetch-mode": "cors", "sec-fetch-site": "same-origin", "x-forwarded-proto": "https"}


def page_on(host):
    return BROWSER | {"host": host, "origin": f"http://{host}"}


@pytest.fixture(scope="module")
def gateway(module_rig, module_script):
    origins = ["https://chat.example.com", "http://gpu.example.com:4000"]
    return module_rig.gateway(config_for(module_script, kind="openai") | {"server": {"cors_origins": origins}})


def statuses(gateway, headers):
    """Of inference, of reading and of administration. A page's own GET requests have no `Origin`."""
    is_own = headers.get("origin") == f"http://{headers.get('host')}"
    for_get = {name: value for name, value in headers.items() if name != "origin" or not is_own}
    return (
        gateway.chat(headers=headers).status_code,
        gateway.get("/v1/models", headers=for_get).status_code,
        http.delete(gateway.url + "/admin/backends/e0/drain", headers=headers).status_code,
    )


@pytest.mark.parametrize(
    "headers",
    [
        {"origin": "http://other.example"},
        {"origin": "https://other.example", "sec-fetch-site": "cross-site"},
        {"origin": "http://127.0.0.1:1", "sec-fetch-site": "same-site"},
        {"origin": "https://chat.example.com.other.example"},
        {"origin": "null"},
        {"origin": "http://["},
        page_on("other.example:4000"),
        page_on("other.example.:4000"),
        page_on("127.0.0.1.other.example"),
        page_on("localhost.other.example") | {"x-forwarded-for": "127.0.0.1"},
    ],
    ids=str,
)
def test_another_site_s_page_can_do_nothing(gateway, module_script, headers):
    before = len(module_script.posts), gateway.metric("paceline_denied_requests_total", reason="origin_not_allowed")
    assert statuses(gateway, headers) == (403, 403, 403)
    after = len(module_script.posts), gateway.metric("paceline_denied_requests_total", reason="origin_not_allowed")
    assert after == (before[0], before[1] + 3)


def test_that_holds_for_every_route_but_health(gateway):
    for path in [*ROUTES, "/v1/messages/count_tokens", "/admin/reload", "/admin/backends/e0/drain"]:
        reply = gateway.post(path, HELLO, headers={"origin": "http://other.example"})
        assert (reply.status_code, "cors_origins" in reply.json()["error"]["message"]) == (403, True)
    rebound = BROWSER | {"host": "other.example"}
    for path in ("/metrics", "/v1/models/m", "/admin/backends", "/admin/requests/x"):
        assert gateway.get(path, headers=rebound).status_code == 403
    assert gateway.get("/health/ready", headers=rebound).status_code == 200


@pytest.mark.parametrize(
    "headers",
    [
        *map(page_on, ["127.0.0.1:4000", "localhost:4000", "[::1]:4000", "192.168.1.5", "desk.local", "desk:4000"]),
        page_on("gpu.example.com:4000"),
        OVER_TLS | {"host": "llm.example.org", "origin": "https://llm.example.org"},
        OVER_TLS | {"host": "paceline", "origin": "https://llm.example.org"},
        {"host": "gateway:4000"},
        {"host": "host.docker.internal:4000"},
        {"host": "llm.example.org", "x-forwarded-for": "10.0.0.1"},
        {"host": "llm.example.org", "x-forwarded-for": "10.0.0.1", "accept-language": "*", "sec-fetch-mode": "cors"},
        {"origin": "chrome-extension://abcdef"},
    ],
    ids=str,
)
def test_the_gateway_s_own_pages_and_programs_can_do_everything(gateway, headers):
    assert statuses(gateway, headers) == (200, 200, 200)


@pytest.mark.parametrize("headers", [{"origin": "https://chat.example.com"}, {"host": "llm.example.org"}], ids=str)
def test_a_listed_origin_or_a_program_under_a_strange_name_can_use_models_but_not_administer(gateway, headers):
    assert statuses(gateway, headers) == (200, 200, 403)
