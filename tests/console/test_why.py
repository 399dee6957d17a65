"""Each cause of a slow request, staged on simulated engines."""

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
    backends["asleep"] = Device(module_rig.folder / "device").backend(
        "m", "--load-s", 1, "--step", 0.01, "--prefill-rate", 2000
    )
    on = {
        "m": ["forgetful", "roomy", "narrow", "asleep"],
        "pair": ["forgetful", "roomy"],
        "frail": ["impatient", "spare"],
    }
    models = {name: {"variants": {"base": {"checkpoint": "m", "backends": names}}} for name, names in on.items()}
    keys = [{"key": "ops-secret", "admin": True}, {"name": "batch", "key": "batch-secret", "max_concurrency": 1}]
    gateway = module_rig.gateway({"server": {"api_keys": keys}, "backends": backends, "models": models})
    for name in engines:
        gateway.chat(document(f"warm-{name}", 600), f"m@{name}", ADMIN, max_tokens=20, stream=True).raise_for_status()
    return gateway


@pytest.fixture
def gateway(module_gateway, engines):
    for engine in engines.values():
        engine.set(**USUAL)
    return module_gateway


def document(name, words=2000):
    return " ".join(f"{name}{n}" for n in range(words))


def explain(gateway, request_id):
    explanation = gateway.get(f"/admin/requests/{request_id}", headers=ADMIN).json()
    parts = explanation["breakdown"].values()
    assert min(parts) >= 0 and sum(parts) == pytest.approx(explanation["e2e_s"], rel=0.02)
    return explanation


def ask(gateway, model, prompt="Hello", headers=ADMIN, **fields):
    reply = gateway.chat(prompt, model, headers, **{"stream": True, **fields})
    return explain(gateway, reply.headers["x-request-id"])


def assert_cause(explanation, cause, words, part):
    assert (explanation["cause"], words in explanation["summary"]) == (cause, True), explanation["summary"]
    assert max(explanation["breakdown"], key=explanation["breakdown"].get) == part


def open_requests(gateway):
    return gateway.get("/admin/requests?outcome=open", headers=ADMIN).json()["requests"]


@streamed_and_plain
def test_a_long_reply(gateway, stream):
    explanation = ask(gateway, "m@forgetful", max_tokens=100, stream=stream)
    assert_cause(explanation, "reply", "a long reply of 100 tokens", "decode_s" if stream else "plain_reply_s")


@streamed_and_plain
def test_a_long_prompt_and_then_its_lost_cache(gateway, stream):
    prompt, part = document(f"again-{stream}"), "prefill_s" if stream else "plain_reply_s"
    assert_cause(ask(gateway, "m@forgetful", prompt, stream=stream), "prompt", "2,000 uncached tokens", part)
    second = ask(gateway, "m@forgetful", f"{prompt} And then?", stream=stream)
    assert_cause(second, "lost_cache", "lost prefix cache: forgetful prefilled about", part)


def test_a_cache_that_was_left_on_a_drained_backend(gateway):
    prompt = document("moved")
    ask(gateway, "pair@roomy", prompt)
    gateway.post("/admin/backends/roomy/drain", headers=ADMIN)
    moved = ask(gateway, "pair", prompt)
    http.delete(f"{gateway.url}/admin/backends/roomy/drain", headers=ADMIN)
    assert_cause(moved, "lost_cache", "that had gone to roomy before", "prefill_s")
    assert ask(gateway, "pair@roomy", prompt)["cause"] != "lost_cache"


def test_a_busy_engine_is_not_taken_for_a_lost_cache(gateway, engines):
    """Its own prefix is cached, and it waits for another request's prefill."""
    prompt = document("kept", 600)
    ask(gateway, "m@roomy", prompt)
    with ThreadPoolExecutor() as pool:
        pool.submit(ask, gateway, "m@roomy", document("rival", 4000))
        eventually(engines["roomy"].open_requests)
        assert_cause(ask(gateway, "m@roomy", prompt), "busy_engine", "a busy engine, roomy", "prefill_s")


@pytest.mark.parametrize(
    ("model", "headers", "cause", "words", "part"),
    [
        ("m@narrow", ADMIN, "queue", "were busy", "queue_s"),
        ("m@roomy", LIMITED, "key_limit", "limit of its own key, batch", "key_wait_s"),
    ],
)
def test_a_wait_in_the_gateway_while_it_lasts_and_afterwards(gateway, model, headers, cause, words, part):
    body = {"model": model, "messages": [{"role": "user", "content": "Hello"}], "max_tokens": 9999, "stream": True}
    with ThreadPoolExecutor() as pool:
        with gateway.connect("/v1/chat/completions", body, headers):
            eventually(lambda: open_requests(gateway))
            waiting = pool.submit(ask, gateway, model, headers=headers | {"x-request-id": cause})
            eventually(lambda: [one for one in open_requests(gateway) if one["id"] == cause and one["queue_s"] > 0.7])
            so_far = explain(gateway, cause)
        assert so_far["outcome"] == "open" and so_far["summary"].startswith("It has been open for")
        assert_cause(so_far, cause, words, part)
        assert_cause(waiting.result(), cause, words, part)


def test_a_cold_load_and_the_cache_that_a_stop_loses(gateway):
    first = ask(gateway, "m@asleep")
    assert_cause(first, "cold_load", "a cold load of the model on asleep", "load_s")
    assert first["breakdown"]["load_s"] >= 1

    ask(gateway, "m@asleep", document("slept"))
    for action in ("stop", "start"):
        gateway.post(f"/admin/backends/asleep/{action}", headers=ADMIN).raise_for_status()
    assert_cause(ask(gateway, "m@asleep", document("slept")), "lost_cache", "asleep prefilled about", "prefill_s")


def test_a_failover(gateway, engines):
    engines["forgetful"].set(fault="hang")
    explanation = ask(gateway, "frail")
    assert_cause(explanation, "failed_attempts", "before a failover to spare", "failed_attempts_s")
    assert explanation["breakdown"]["failed_attempts_s"] >= 0.99


def test_a_slow_reader(gateway, engines):
    engines["forgetful"].set(step=0)
    body = {"model": "m@forgetful", "messages": [{"role": "user", "content": "#60000"}], "stream": True}
    with gateway.connect("/v1/chat/completions", body, ADMIN | {"x-request-id": "unread"}):
        eventually(lambda: open_requests(gateway))
        eventually(lambda: (so_far := explain(gateway, "unread"))["breakdown"]["slow_reader_s"] > so_far["e2e_s"] / 2)
    eventually(lambda: not open_requests(gateway))
    assert_cause(explain(gateway, "unread"), "slow_reader", "a slow client", "slow_reader_s")


def test_a_slow_sender(gateway):
    body = json.dumps({"model": "m@roomy", "messages": [{"role": "user", "content": "Hi"}], "max_tokens": 1})
    fields = f"x-api-key: ops-secret\r\nx-request-id: late\r\ncontent-length: {len(body)}"
    with socket.create_connection(("127.0.0.1", gateway.port)) as connection:
        connection.sendall(f"POST /v1/chat/completions HTTP/1.1\r\n{fields}\r\n\r\n".encode())
        eventually(lambda: open_requests(gateway))
        time.sleep(0.7)
        connection.sendall(body.encode())
        assert b" 200 " in connection.recv(1000)
    assert_cause(explain(gateway, "late"), "slow_sender", "receiving", "receiving_s")


def test_it_says_so_when_it_cannot_tell(gateway, engines):
    engines["roomy"].set(step=0.3)
    assert_cause(ask(gateway, "m@roomy"), "unknown", "cannot tell", "decode_s")


def test_the_command_gives_the_same(gateway, monkeypatch):
    monkeypatch.setenv("PACELINE_API_KEY", "ops-secret")
    explanation = ask(gateway, "pair")

    def why(*words):
        return subprocess.run([*PACELINE, "why", *words, "--url", gateway.url], capture_output=True, text=True)

    [lost] = [candidate for candidate in explanation["candidates"] if not candidate["chosen"]]
    text = why(explanation["id"]).stdout
    assert text.startswith(explanation["summary"]) and f"{lost['target']} {lost['reason']}" in text and "decode" in text
    assert json.loads(why(explanation["id"], "--json").stdout) == explanation
    unknown = why("nothing")
    assert unknown.returncode == 1 and "No such request" in unknown.stderr
