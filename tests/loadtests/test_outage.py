"""`paceline bench` through a gateway whose only engine restarts."""

import signal
from itertools import pairwise

import pytest

from testbed.servers import PACELINE, config_for, eventually, free_port

pytestmark = pytest.mark.slow

RATE = 10


@pytest.fixture
def through_a_restart(rig, out):
    """Runs a load until it has been served, refused, and served again. Returns its records in the order of sending."""

    def run(*flags):
        engine = rig.engine(step=0.002)
        gateway = rig.gateway(config_for(engine, health={"interval_s": 0.1}))
        load = ["--duration=300", "--warmup=0", "--repeats=1", "--input-tokens=20", "--output-tokens=5", *flags]
        bench = rig.start([*PACELINE, "bench", "--out", out.path, "--url", gateway.url, *load], free_port())
        eventually(out.records, 90)

        engine.stop()
        eventually(lambda: sum(not record["ok"] for record in out.records()) >= 5)
        restarted = rig.engine(port=engine.port, step=0.002)
        eventually(lambda: len(restarted.requests()) >= 3 and out.records()[-1]["ok"])
        bench.process.send_signal(signal.SIGINT)
        assert bench.process.wait(60) == 130

        records = sorted(out.records(), key=lambda record: record["offset_s"])
        ended = [record for record in records if not record["cancelled"]]
        assert out.json("summary")["targets"][0]["failed"] == sum(not record["ok"] for record in ended)
        assert len(ended) <= gateway.metric("paceline_requests_total") <= len(records)  # None was sent twice.
        return records

    return run


def test_an_open_loop_keeps_its_schedule(through_a_restart, write):
    records = through_a_restart("--profile", write("even.yaml", f"arrivals: constant\nrate: {RATE}"))
    offsets_s = [record["offset_s"] for record in records]
    assert offsets_s == pytest.approx([offsets_s[0] + number / RATE for number in range(len(offsets_s))], abs=1e-4)


def test_a_user_pauses_after_each_failure_and_then_goes_on(through_a_restart):
    records = through_a_restart("--users=1")
    pauses_s = [after["offset_s"] - failed["offset_s"] for failed, after in pairwise(records) if not failed["ok"]]
    assert min(pauses_s) >= 0.1
