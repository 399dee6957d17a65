"""Limits, the queue, deadlines and calibration, through real sockets."""

import json
import subprocess
from concurrent.futures import ThreadPoolExecutor

from testbed.servers import PACELINE, config_for, eventually


def body(content="hi", **fields):
    return {"model": "m", "messages": [{"role": "user", "content": content}], **fields}


def open_requests(gateway):
    return gateway.metric("paceline_inflight_requests") + gateway.metric("paceline_queued_requests")


def occupy(gateway, **fields):
    """A request that holds its place until its connection is closed."""
    before = open_requests(gateway)
    connection = gateway.connect("/v1/chat/completions", body(max_tokens=20_000, stream=True, **fields))
    eventually(lambda: open_requests(gateway) > before)
    return connection


def test_no_hidden_limit_holds_streams_back(rig):
    engine = rig.engine(step=0.5)
    gateway = rig.gateway(config_for(engine))
    connections = [gateway.connect("/v1/chat/completions", body(max_tokens=999, stream=True)) for _ in range(150)]
    eventually(lambda: engine.open_requests() == 150)
    for connection in connections:
        connection.close()


def test_requests_beyond_the_limit_wait_in_the_gateway_by_priority(rig):
    engine = rig.engine(step=0.01, dialect="sglang", slots=1)
    gateway = rig.gateway(config_for(engine, kind="sglang"))
    with ThreadPoolExecutor(3) as pool, occupy(gateway):
        waiting = []
        for priority in ("low", "normal", "HIGH"):
            waiting.append(pool.submit(gateway.chat, priority, headers={"x-paceline-priority": priority}))
            eventually(lambda: gateway.metric("paceline_queued_requests") == len(waiting))
    assert [one["body"]["messages"][0]["content"] for one in engine.requests()] == ["hi", "HIGH", "normal", "low"]
    assert all(float(reply.result().headers["x-paceline-queue-ms"]) > 0 for reply in waiting)


def test_a_full_queue_refuses_and_a_client_that_leaves_frees_its_place(rig):
    engine = rig.engine(step=0.01)
    gateway = rig.gateway(config_for(engine, max_concurrency=1) | {"routing": {"max_queue": 1}})
    with occupy(gateway, ignore_eos=True):
        with occupy(gateway):
            reply = gateway.chat()
            assert (reply.status_code, reply.json()["error"]["code"]) == (429, "queue_full")
            assert int(reply.headers["retry-after"]) > 100  # 20,000 tokens at 10 ms are still to come
        eventually(lambda: gateway.metric("paceline_queued_requests") == 0)
        assert len(eventually(engine.requests)) == 1
    assert gateway.metric("paceline_refusals_total", reason="queue_full") == 1
    eventually(lambda: gateway.chat().status_code == 200)


def test_a_backend_added_by_a_reload_takes_requests_that_were_already_waiting(rig):
    first, second = rig.engine(step=0.01), rig.engine()
    gateway = rig.gateway(config_for(first, max_concurrency=1))
    with ThreadPoolExecutor(1) as pool, occupy(gateway):
        waiting = pool.submit(gateway.chat)
        eventually(lambda: gateway.metric("paceline_queued_requests") == 1)
        rig.config_file(gateway).write_text(json.dumps(config_for(first, second, max_concurrency=1)))
        assert gateway.post("/admin/reload").status_code == 200
        assert waiting.result().headers["x-paceline-backend"] == "e1"


def test_waiting_too_long_in_the_queue_names_the_limit(rig):
    gateway = rig.gateway(config_for(rig.engine(step=0.01), max_concurrency=1) | {"routing": {"queue_timeout_s": 0.2}})
    with occupy(gateway):
        reply = gateway.chat()
    assert reply.status_code == 504
    assert "routing.queue_timeout_s" in reply.json()["error"]["message"]


def test_deadlines(rig):
    engine = rig.engine(step=0.01)
    gateway = rig.gateway(config_for(engine, max_concurrency=1))

    # This comes before any reply has been timed, so that the prediction does not depend on the machine.
    with occupy(gateway, ignore_eos=True):
        foreseen = gateway.chat(headers={"x-paceline-ttft-ms": "30000"})
    assert (foreseen.status_code, foreseen.json()["error"]["code"]) == (429, "deadline_exceeded")
    assert "would start in about" in foreseen.json()["error"]["message"]
    eventually(lambda: open_requests(gateway) == 0)

    met = gateway.chat(headers={"x-paceline-ttft-ms": "60000"})
    assert met.json()["choices"][0]["message"]["content"] == " w0 w1 w2 w3"
    assert met.json()["usage"]["completion_tokens"] == 4

    engine.set(fault="hang")
    missed = gateway.chat(headers={"x-paceline-ttft-ms": "1000"})
    assert (missed.status_code, missed.json()["error"]["code"]) == (429, "deadline_exceeded")
    assert gateway.backend("e0")["breaker"] == "closed"
    for value in ("soon", "-1", "nan"):
        assert gateway.chat(headers={"x-paceline-ttft-ms": value}).status_code == 400


def test_a_limit_is_learned_from_the_engine_and_a_pinned_benchmark_passes_it(rig):
    engine = rig.engine(step=0.01, slots=2)
    gateway = rig.gateway(config_for(engine, health={"interval_s": 0.1}))
    held = [occupy(gateway) for _ in range(3)]
    eventually(lambda: gateway.backend("e0")["limit_source"] == "learned")
    held.append(occupy(gateway))
    assert (gateway.backend("e0")["limit"], gateway.metric("paceline_queued_requests")) == (3, 1)
    bench = {"x-paceline-source": "bench"}
    held.append(gateway.connect("/v1/chat/completions", body(model="m@e0", stream=True), bench))
    eventually(lambda: engine.open_requests() == 4)
    for connection in held:
        connection.close()


def test_an_overflow_backend_is_used_only_when_the_primary_is_full(rig):
    config = config_for(rig.engine(step=0.01), rig.engine())
    config["backends"]["e0"]["max_concurrency"] = 1
    config["backends"]["e1"]["role"] = "overflow"
    gateway = rig.gateway(config)
    assert {gateway.chat().headers["x-paceline-backend"] for _ in range(5)} == {"e0"}
    with occupy(gateway):
        assert gateway.chat().headers["x-paceline-backend"] == "e1"


def test_a_calibrated_gateway_routes_well_from_its_first_request(rig):
    def samples(tpot_s):
        return [
            {"prompt_tokens": 100, "output_tokens": 50, "concurrency": 1, "ttft_s": tpot_s * 3, "tpot_s": tpot_s}
        ] * 5

    slow, fast = rig.engine(), rig.engine()
    named = {"model": "m", "variant": "base", "backend": "e0", "samples": samples(0.5)}
    bare = {"url": fast.url + "/v1", "served_name": "m", "samples": samples(0.02)}
    rig.write("calibration.json", json.dumps({"version": 1, "targets": [named]}))
    other = rig.write("other.json", json.dumps({"version": 1, "targets": [bare]}))
    gateway = rig.gateway(config_for(slow, fast) | {"routing": {"calibration": "."}}, "--calibration", other)
    speeds = [gateway.backend(name)["targets"][0]["speed"]["decode_tokens_per_s"] for name in ("e0", "e1")]
    assert 1.8 < speeds[0] < 2.2
    assert 45 < speeds[1] < 55
    assert {gateway.chat().headers["x-paceline-backend"] for _ in range(20)} == {"e1"}
    assert gateway.backend("e1")["targets"][0]["speed"]["decode_tokens_per_s"] != speeds[1]


def test_a_calibration_from_a_later_release_is_refused_by_name(rig):
    path = rig.write("calibration.json", '{"version": 2}')
    result = subprocess.run([*PACELINE, "serve", "--calibration", path], capture_output=True, text=True)
    assert result.returncode == 2
    assert "calibration format 2 is newer than this release" in result.stderr
