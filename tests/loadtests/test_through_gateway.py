"""`paceline bench` and a real gateway."""

import threading

import pytest
import yaml

from testbed.servers import config_for, eventually, free_port


@pytest.mark.slow
def test_by_default_every_target_that_is_up_is_measured(rig, bench, refusal, out, monkeypatch):
    engines = [rig.engine(step=0.002) for _ in range(2)]
    config = config_for(*engines) | {"server": {"api_keys": ["secret"]}}
    config["backends"]["off"] = {"kind": "vllm", "url": f"http://127.0.0.1:{free_port()}"}
    config["models"]["m"]["variants"]["base"]["backends"].append("off")
    gateway = rig.gateway(config)

    assert "PACELINE_API_KEY" in refusal("--url", gateway.url, code=2)
    monkeypatch.setenv("PACELINE_URL", gateway.url)
    monkeypatch.setenv("PACELINE_API_KEY", "secret")
    assert "Its targets are m:base@e0" in refusal("--target", "m:nope", code=2)
    assert "Skipped m:base@off: it is down" in bench("--rate", 25, "--duration", 0.2).stdout
    monkeypatch.undo()

    served = [(record["target"], record["backend"], record["ok"]) for record in out.records()]
    assert served == [("m:base@e0", "e0", True)] * 5 + [("m:base@e1", "e1", True)] * 5
    assert all(record["queue_s"] is not None and record["request_id"] for record in out.records())
    entries = out.json("calibration")["targets"]
    assert [(each["variant"], each["backend"], len(each["samples"])) for each in entries] == [
        ("base", "e0", 5),
        ("base", "e1", 5),
    ]

    taught = rig.gateway(config_for(*engines), "--calibration", out.path)
    assert all(taught.backend(name)["targets"][0]["speed"]["observations"] for name in ("e0", "e1"))


@pytest.mark.slow
def test_other_traffic_is_flagged_and_its_log_can_be_replayed(rig, bench, out):
    gateway = rig.gateway(config_for(rig.engine(step=0.002)))
    done = threading.Event()

    def live_traffic():
        while not done.wait(0.2):
            gateway.chat("one two three", max_tokens=7)

    (thread := threading.Thread(target=live_traffic)).start()
    try:
        printed = bench("--url", gateway.url, "--target", "m", "--rate", 5, "--duration", 2).stdout
    finally:
        done.set()
        thread.join()
    assert "m: other traffic sent it" in printed
    assert gateway.metric("paceline_requests_total", source="bench") == 10

    live = int(gateway.metric("paceline_requests_total", source="live"))
    eventually(lambda: gateway.log.read_text().count('"live"') == live)
    bench("--url", gateway.url, "--trace", gateway.log, "--rate", live)
    assert [(record["prompt_tokens"], record["output_tokens"]) for record in out.records()] == [(3, 7)] * live


@pytest.mark.slow
def test_a_config_starts_a_gateway_for_the_run(rig, bench, refusal, out):
    path = rig.write("gateway.yaml", yaml.safe_dump(config_for(rig.engine(step=0.002))))
    bench("--config", path, "--rate", 15, "--duration", 0.2)
    assert [(record["target"], record["ok"]) for record in out.records()] == [("m:base@e0", True)] * 3
    url = out.json("run")["targets"][0]["gateway"]
    assert "No gateway answers" in refusal("--url", url, code=1)
    assert "bakends" in bench("--config", rig.write("bad.yaml", "bakends: {}"), code=2).stderr


def test_a_gateway_that_can_never_serve_is_not_waited_for(rig, refusal):
    config = {
        "backends": {"off": {"kind": "vllm", "url": f"http://127.0.0.1:{free_port()}"}},
        "models": {"m": {"variants": {"base": {"checkpoint": "m", "backends": ["off"]}}}},
    }
    assert "No target is left" in refusal("--config", rig.write("gateway.yaml", yaml.safe_dump(config)), code=1)
