"""Each cause of a slow request, staged on simulated engines. They run on the real clock.

tests/dispatch/test_timing.py checks the parts' times exactly, and tests/telemetry/test_causes.py the sentences.
"""

import contextlib
import functools
import itertools
import json
import socket
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from testbed.loading_engine import Device
from testbed.servers import PACELINE, eventually, http

pytestmark = pytest.mark.slow

ADMIN = {"authorization": "Bearer ops-secret"}
LIMITED = {"authorization": "Bearer batch-secret"}
USUAL = {"step": 0.01, "per_seq": 0, "prefill_rate": 2000, "fault": "none", "tokens_per_chunk": 1}
streamed_and_plain = pytest.mark.parametrize("stream", [True, False], ids=["streamed", "plain"])
STAGINGS = 6
serial_numbers = itertools.count()


def staged(test):
    """A stall of the machine is itself a cause of delay, and can spoil a staging. A fault spoils every one."""

    @functools.wraps(test)
    def until_unspoiled(**fixtures):
        for _ in range(STAGINGS - 1):
            with contextlib.suppress(AssertionError):
                return test(**fixtures)
            eventually(lambda: not open_requests(fixtures["gateway"]))
        return test(**fixtures)

    return until_unspoiled


@pytest.fixture(scope="module")
def engines(module_rig):
    """`roomy` has a prefix cache, and `forgetful` has none."""
    return {
        "forgetful": module_rig.engine(context=10**6, **USUAL),
        "roomy": module_rig.engine(cache_tokens=10**5, **USUAL),
    }


@pytest.fixture(scope="module")
def module_gateway(module_rig, engines):
    backends = {name: {"kind": "vllm", "url": engine.url} for name, engine in engines.items()}
    backends["narrow"] = backends["roomy"] | {"max_concurrency": 1}
    backends["spare"] = backends["roomy"] | {"role": "overflow"}
    backends["impatient"] = backends["forgetful"] | {"timeouts": {"first_token_s": 1}}
    device = Device(module_rig.folder / "device")
    for name in ("asleep", "rival"):
        backends[name] = device.backend("m", "--load-s", 1, "--step", 0.01, "--prefill-rate", 2000, group="gpu")
    on = {
        "m": ["forgetful", "roomy", "narrow", "asleep", "rival"],
        "pair": ["forgetful", "roomy"],
        "frail": ["impatient", "spare"],
    }
    models = {name: {"variants": {"base": {"checkpoint": "m", "backends": names}}} for name, names in on.items()}
    keys = [{"key": "ops-secret", "admin": True}, {"name": "batch", "key": "batch-secret", "max_concurrency": 1}]
    gateway = module_rig.gateway({"server": {"api_keys": keys}, "backends": backends, "models": models})
    for name in engines:
        gateway.chat(document(600), f"m@{name}", ADMIN, max_tokens=20, stream=True).raise_for_status()
    return gateway


@pytest.fixture
def gateway(module_gateway, engines):
    for engine in engines.values():
        engine.set(**USUAL)
    return module_gateway


def document(words=2000):
    """No two begin alike."""
    serial = next(serial_numbers)
    return " ".join(f"d{serial}w{n}" for n in range(words))


def explain(gateway, request_id):
    explanation = gateway.get(f"/admin/requests/{request_id}", headers=ADMIN).json()
    parts = explanation["breakdown"].values()
    assert min(parts) >= 0 and sum(parts) == pytest.approx(explanation["e2e_s"], abs=0.001)
    return explanation


def ask(gateway, model, prompt="Hello", headers=ADMIN, **fields):
    """The explanation comes with `client_s`, the request's time by the client's own clock."""
    reply = gateway.chat(prompt, model, headers, **{"stream": True, **fields})
    return explain(gateway, reply.headers["x-request-id"]) | {"client_s": reply.elapsed.total_seconds()}


def assert_cause(explanation, cause, words, part, staged_s):
    """The part must hold the time that was staged. `gateway_s` is a remainder, so the others must add up without it."""
    parts = explanation["breakdown"]
    assert (explanation["cause"], words in explanation["summary"]) == (cause, True), explanation["summary"]
    assert max(parts, key=parts.get) == part and parts[part] >= 0.98 * staged_s
    whole_s = explanation.get("client_s", explanation["e2e_s"])
    assert sum(parts.values()) - parts["gateway_s"] == pytest.approx(whole_s, rel=0.02)


def open_requests(gateway):
    return gateway.get("/admin/requests?outcome=open", headers=ADMIN).json()["requests"]


def wait_for_part(gateway, request_id, part, seconds):
    """Returns the explanation of the open request, once that part has lasted so long."""
    eventually(lambda: request_id in [one["id"] for one in open_requests(gateway)])
    return eventually(lambda: (so_far := explain(gateway, request_id))["breakdown"][part] >= seconds and so_far)


@contextlib.contextmanager
def endless_request(gateway, model, headers, prompt="Hello"):
    body = {"model": model, "messages": [{"role": "user", "content": prompt}], "max_tokens": 9999, "stream": True}
    with gateway.connect("/v1/chat/completions", body, headers):
        eventually(lambda: [one for one in open_requests(gateway) if one["backend"]])
        yield


@streamed_and_plain
@staged
def test_a_long_reply(gateway, stream):
    explanation = ask(gateway, "m@forgetful", max_tokens=100, stream=stream)
    assert_cause(explanation, "reply", "a long reply of 100 tokens", "decode_s" if stream else "plain_reply_s", 0.99)


@streamed_and_plain
@staged
def test_a_long_prompt_and_then_its_lost_cache(gateway, stream):
    prompt, part = document(), "prefill_s" if stream else "plain_reply_s"
    assert_cause(ask(gateway, "m@forgetful", prompt, stream=stream), "prompt", "2,000 uncached tokens", part, 1)
    second = ask(gateway, "m@forgetful", f"{prompt} And then?", stream=stream)
    assert_cause(second, "lost_cache", "lost prefix cache: forgetful prefilled about", part, 1)


@staged
def test_no_cache_was_lost_if_the_prompt_was_another_keys_or_never_prefilled(gateway, engines):
    prompt = document()
    gateway.chat(prompt, "m@forgetful", LIMITED).raise_for_status()
    engines["forgetful"].set(fault="hang")
    with endless_request(gateway, "m@forgetful", ADMIN, prompt):
        eventually(lambda: engines["forgetful"].requests()[-1]["body"]["max_tokens"] == 9999)
    engines["forgetful"].set(fault="none")
    eventually(lambda: not open_requests(gateway))
    assert_cause(ask(gateway, "m@forgetful", prompt), "prompt", "2,000 uncached tokens", "prefill_s", 1)


@staged
def test_a_cache_that_was_left_on_a_drained_backend(gateway):
    prompt = document()
    ask(gateway, "pair@roomy", prompt)
    gateway.post("/admin/backends/roomy/drain", headers=ADMIN)
    moved = ask(gateway, "pair", prompt)
    http.delete(f"{gateway.url}/admin/backends/roomy/drain", headers=ADMIN)
    assert_cause(moved, "lost_cache", "that had gone to roomy before", "prefill_s", 1)
    assert ask(gateway, "pair@roomy", prompt)["cause"] != "lost_cache"


@staged
def test_a_busy_engine_is_not_taken_for_a_lost_cache(gateway, engines):
    """Its own prefix is cached, and it waits for another request's prefill, which takes 2 s."""
    prompt = document(600)
    ask(gateway, "m@roomy", prompt)
    with ThreadPoolExecutor() as pool:
        pool.submit(ask, gateway, "m@roomy", document(4000))
        eventually(engines["roomy"].open_requests)
        assert_cause(ask(gateway, "m@roomy", prompt), "busy_engine", "a busy engine, roomy", "prefill_s", 1)


@pytest.mark.parametrize(
    ("model", "headers", "cause", "words", "part"),
    [
        ("m@narrow", ADMIN, "queue", "a place on a busy engine", "queue_s"),
        ("m@roomy", LIMITED, "key_limit", "limit of its own key, batch", "key_wait_s"),
    ],
)
@staged
def test_a_wait_in_the_gateway_while_it_lasts_and_afterwards(gateway, model, headers, cause, words, part):
    with ThreadPoolExecutor() as pool, endless_request(gateway, model, headers):
        waiting = pool.submit(ask, gateway, model, headers=headers | {"x-request-id": cause})
        so_far = wait_for_part(gateway, cause, part, 1)
    assert so_far["outcome"] == "open" and so_far["summary"].startswith("It has been open for")
    assert_cause(so_far, cause, words, part, 1)
    assert_cause(waiting.result(), cause, words, part, 1)


@staged
def test_a_cold_load_and_the_cache_that_a_stop_loses(gateway):
    gateway.post("/admin/backends/asleep/stop", headers=ADMIN).raise_for_status()
    assert_cause(ask(gateway, "m@asleep"), "cold_load", "a cold load of the model on asleep", "load_s", 1)

    prompt = document()
    ask(gateway, "m@asleep", prompt)
    for action in ("stop", "start"):
        gateway.post(f"/admin/backends/asleep/{action}", headers=ADMIN).raise_for_status()
    assert_cause(ask(gateway, "m@asleep", prompt), "lost_cache", "asleep prefilled about", "prefill_s", 1)


def test_a_request_behind_its_keys_limit_begins_no_swap_and_then_waits_for_the_engines_turn(gateway):
    with ThreadPoolExecutor() as pool, endless_request(gateway, "m@asleep", ADMIN), contextlib.ExitStack() as first:
        first.enter_context(endless_request(gateway, "m@roomy", LIMITED))
        eventually(lambda: len([one for one in open_requests(gateway) if one["backend"]]) == 2)
        second = pool.submit(ask, gateway, "m@rival", headers=LIMITED | {"x-request-id": "second"})
        assert wait_for_part(gateway, "second", "key_wait_s", 0.3)["breakdown"]["swap_wait_s"] == 0
        backends = gateway.get("/admin/backends", headers=ADMIN).json()["backends"]
        phases = {backend["name"]: backend["lifecycle"]["phase"] for backend in backends if backend["lifecycle"]}
        assert phases == {"asleep": "running", "rival": "stopped"}

        first.close()
        key_wait_s = wait_for_part(gateway, "second", "swap_wait_s", 0.01)["breakdown"]["key_wait_s"]
        so_far = wait_for_part(gateway, "second", "swap_wait_s", key_wait_s + 0.3)
        assert so_far["cause"] == "swap" and "the turn of its engine" in so_far["summary"]
    served = second.result()
    assert (served["outcome"], served["backend"], served["breakdown"]["key_wait_s"]) == ("ok", "rival", key_wait_s)
    assert served["breakdown"]["load_s"] >= 1
    assert gateway.chat(model="m@rival", headers=LIMITED).status_code == 200, "the key has its place back"


@staged
def test_a_failover(gateway, engines):
    engines["forgetful"].set(fault="none")
    gateway.chat(model="frail", headers=ADMIN)  # A success keeps repeated stagings from taking the backend out.
    engines["forgetful"].set(fault="hang")
    assert_cause(ask(gateway, "frail"), "failed_attempts", "before a failover to spare", "failed_attempts_s", 1)


@staged
def test_a_slow_reader(gateway, engines):
    engines["forgetful"].set(step=0)
    body = {"model": "m@forgetful", "messages": [{"role": "user", "content": "#60000"}], "stream": True}
    with gateway.connect("/v1/chat/completions", body, ADMIN | {"x-request-id": "unread"}):
        wait_for_part(gateway, "unread", "slow_reader_s", 0.5)
        eventually(lambda: (so_far := explain(gateway, "unread"))["breakdown"]["slow_reader_s"] > so_far["e2e_s"] / 2)
    eventually(lambda: not open_requests(gateway))
    assert_cause(explain(gateway, "unread"), "slow_reader", "a slow client", "slow_reader_s", 0.5)


@staged
def test_a_slow_sender(gateway):
    body = json.dumps({"model": "m@roomy", "messages": [{"role": "user", "content": "Hi"}], "max_tokens": 1})
    fields = f"x-api-key: ops-secret\r\nx-request-id: late\r\ncontent-length: {len(body)}"
    with socket.create_connection(("127.0.0.1", gateway.port)) as connection:
        began = time.monotonic()
        connection.sendall(f"POST /v1/chat/completions HTTP/1.1\r\n{fields}\r\n\r\n".encode())
        wait_for_part(gateway, "late", "receiving_s", 1)
        connection.sendall(body.encode())
        assert b" 200 " in connection.recv(1000)
        client_s = time.monotonic() - began
    assert_cause(explain(gateway, "late") | {"client_s": client_s}, "slow_sender", "receiving", "receiving_s", 1)


@staged
def test_it_says_so_when_it_cannot_tell(gateway, engines):
    engines["roomy"].set(step=0.3)
    assert_cause(ask(gateway, "m@roomy"), "unknown", "cannot tell", "decode_s", 0.9)


@pytest.mark.parametrize("offered", [".", "..", "..."])
def test_any_id_that_the_gateway_keeps_can_be_opened(gateway, offered):
    explanation = ask(gateway, "m@roomy", headers=ADMIN | {"x-request-id": offered})
    assert explanation["id"].startswith("req_") == (offered != "...")


def test_the_command_gives_the_same(gateway, monkeypatch):
    monkeypatch.setenv("PACELINE_API_KEY", "ops-secret")
    explanation = explain(gateway, ask(gateway, "pair")["id"])

    def why(*words):
        return subprocess.run([*PACELINE, "why", *words, "--url", gateway.url], capture_output=True, text=True)

    [lost] = [candidate for candidate in explanation["candidates"] if not candidate["chosen"]]
    text = why(explanation["id"]).stdout
    assert text.startswith(explanation["summary"]) and f"{lost['target']} {lost['reason']}" in text and "decode" in text
    assert json.loads(why(explanation["id"], "--json").stdout) == explanation
    unknown = why("nothing")
    assert unknown.returncode == 1 and "No such request" in unknown.stderr
