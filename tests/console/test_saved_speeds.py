"""Which target gets a learned speed after a reload or a restart, and how far it is trusted."""

import json

import pytest
from msgspec import structs

from gateway.routing.catalog.calibration import calibrate, learned_speeds
from gateway.routing.prediction.speed import Speed
from gateway.stored.calibration import FILE_NAME, Sample, read_calibration, write_calibration
from gateway.stored.speeds import SavedSpeed
from tests.released.support import RELEASE
from tests.routing.support import Desk, catalog_of, config

SAMPLE = Sample(prompt_tokens=900, output_tokens=50, concurrency=3, ttft_s=0.4, tpot_s=0.05)
COMMAND = {"command": "serve small.gguf --port {port}", "url": None}


def measured(**backends):
    catalog = catalog_of(config(**backends))
    catalog.targets[0].state.calibrated(0, [SAMPLE])
    return catalog


@pytest.mark.parametrize(
    ("before", "after", "is_kept"),
    [
        ({"url": "http://gpu:1"}, {"url": "http://gpu:1", "max_concurrency": 3}, True),
        ({"url": "http://gpu:1"}, {"url": "http://gpu:2"}, False),
        (COMMAND, COMMAND | {"idle_stop_s": 5}, True),
        (COMMAND, COMMAND | {"command": "serve large.gguf --port {port}"}, False),
        (COMMAND, COMMAND | {"env": {"CUDA_VISIBLE_DEVICES": "1"}}, False),
    ],
)
def test_a_reload_and_a_restart_agree_on_what_is_the_same_engine(before, after, is_kept):
    earlier = measured(a=before)
    saved = {engine: SavedSpeed(learned, 0) for engine, learned in learned_speeds(earlier.targets).items()}
    [reloaded] = catalog_of(config(a=after), earlier).targets
    [restarted] = catalog_of(config(a=after)).targets
    calibrate([restarted], [], 0, saved)
    expected = (earlier.targets[0].state.speed if is_kept else Speed()).as_learned()
    assert reloaded.state.speed.as_learned() == restarted.state.speed.as_learned() == expected


@pytest.mark.parametrize(("age_s", "is_tried"), [(60, False), (86_400, True)])
def test_an_engine_that_was_slow_long_ago_gets_an_early_trial(age_s, is_tried):
    desk = Desk(config(fast={}, slow={}))
    fast, slow = targets = desk.router.catalog.targets
    quick = structs.replace(Speed().as_learned(), observations=9)
    sluggish = structs.replace(quick, rates=quick.rates | {"step_s": 0.2})
    saved = {fast.spec.engine_id: SavedSpeed(quick, 0), slow.spec.engine_id: SavedSpeed(sluggish, 0)}
    calibrate(targets, [], desk.now, saved, wall_time=age_s)

    backends = []
    for _ in range(40):
        caller = desk.submit()
        backends.append(caller.backend)
        desk.router.closed(caller.job)
    assert backends[:10] == ["fast"] * 10 and ("slow" in backends) == is_tried


def test_a_calibration_is_written_with_the_fields_that_were_released(tmp_path):
    released = RELEASE / "bench" / FILE_NAME
    write_calibration(tmp_path, read_calibration(released))
    assert json.loads((tmp_path / FILE_NAME).read_text()) == json.loads(released.read_text())
