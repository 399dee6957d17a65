"""Every name in a release's `surface.txt` is still offered.

The test writes down what today's gateway offers, in the same notation, and looks for each released line there. A line
in any other notation is therefore reported as missing.
"""

import contextlib
import io
import json
import re
import sys

import pytest
from prometheus_client.parser import text_string_to_metric_families

from gateway.cli import COMMANDS, main
from testbed.servers import eventually, http
from tests.released.support import KEY_HEADER, RELEASE

TYPE_NAMES = {str: "str", bool: "bool", int: "number", float: "number", type(None): "null"}


def fields(value, path=""):
    """Yields `PATH: TYPE` for each plain value in a JSON document."""
    if isinstance(value, dict):
        for key, item in value.items():
            yield from fields(item, f"{path}.{key}")
    elif isinstance(value, list):
        for item in value:
            yield from fields(item, f"{path}[]")
    else:
        yield f"{path}: {TYPE_NAMES[type(value)]}"


def reply_lines(gateway):
    """Covers the headers too. The first request is the one that `/admin/requests/known` explains."""
    streamed = gateway.chat(stream=True, headers=KEY_HEADER | {"x-request-id": "known"}).raise_for_status()
    yield from (f"header {name}" for name in streamed.headers)

    bodies = {
        "/v1/messages": {"model": "m", "max_tokens": 4, "messages": [{"role": "user", "content": "hello"}]},
        "/v1/responses": {"model": "m", "max_output_tokens": 16, "input": "hello"},
    }
    replies = {path: gateway.post(path, body, headers=KEY_HEADER) for path, body in bodies.items()}
    eventually(lambda: gateway.get("/admin/requests/known", headers=KEY_HEADER).is_success)
    for path in ("/admin/requests/known", "/admin/backends", "/health/ready", "/v1/models"):
        replies[path] = gateway.get(path, headers=KEY_HEADER)
    for path, reply in replies.items():
        yield from (f"{path} {field}" for field in fields(reply.raise_for_status().json()))


def log_lines(path):
    eventually(lambda: path.exists() and "\n" in path.read_text())
    first_request = json.loads(path.read_text().splitlines()[0])
    yield from (f"log {field}" for field in fields(first_request))


def metric_lines(gateway):
    for family in text_string_to_metric_families(gateway.get("/metrics").text):
        for sample in family.samples:
            yield from (f"metric {sample.name} {label}" for label in sample.labels or [""])


def route_lines(gateway):
    """A route counts if it is documented and served. None takes PUT, so one that is served answers 405, not 404."""
    for path in gateway.get("/openapi.json").json()["paths"]:
        if http.put(gateway.url + re.sub(r"\{\w+\}", "x", path), headers=KEY_HEADER).status_code == 405:
            yield f"route {path}"


def flag_lines():
    for command in COMMANDS:
        with pytest.MonkeyPatch.context() as patch, contextlib.redirect_stdout(io.StringIO()) as help_text:
            patch.setattr(sys, "argv", ["paceline", command, "--help"])
            with pytest.raises(SystemExit):
                main()
        # Only a flag's own entry counts, not a mention in the help of another.
        for flag in re.findall(r"^  (?:-\w, )?(--[\w-]+)", help_text.getvalue(), re.MULTILINE):
            yield f"flag {command} {flag}"


@pytest.fixture(scope="module")
def offered(gateway, release):
    return {
        *reply_lines(gateway),
        *log_lines(release / "requests.log"),
        *metric_lines(gateway),
        *route_lines(gateway),
        *flag_lines(),
    }


def missing(surface, offered):
    return [line for line in surface if line not in offered]


def test_every_released_name_is_still_offered(offered):
    surface = (RELEASE / "surface.txt").read_text().splitlines()
    assert len(surface) == 335
    assert missing(surface, offered) == []


def test_a_name_that_is_not_offered_or_not_understood_counts_as_missing(offered):
    surface = [
        "/admin/backends .queued: str",
        "/admin/backends .colour: str",
        "flag serve --seeds",
        "header x-paceline-colour",
        "log .status: bool",
        "metric paceline_backend_up model",
        "route /v1/colours",
        "variable PACELINE_URL",
        "",
    ]
    assert missing(surface, offered) == surface
