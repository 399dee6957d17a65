"""Plans beside the testbed's paged engines, which share no code with the planner's."""

import random
import statistics

import pytest

from gateway.fleet.status import fleet_status
from planner.refit import refitted
from planner.replay import replay
from planner.sources import fleet_from_status
from testbed.fleet_model import FleetModel
from tests.planner.support import line, traffic_of

FAST = {"step": 0.012, "per_seq": 0.0004, "per_context": 3e-7, "prefill_rate": 15000, "kv_tokens": 75_000}
SLOW = {"step": 0.024, "per_seq": 0.001, "per_context": 6e-7, "prefill_rate": 6000, "kv_tokens": 37_000}
_rng = random.Random(1)
REQUESTS = sorted((_rng.uniform(0, 25), _rng.randint(50, 900), _rng.randint(2, 40)) for _ in range(400))


def really(engines, scale):
    model = FleetModel(engines)
    for number, (at, prompt_tokens, output_tokens) in enumerate(REQUESTS):
        text = f"{number:03} " * (prompt_tokens - 1) + f"#{output_tokens}"
        model.send(at / scale, {"model": "m", "stream": True, "messages": [{"role": "user", "content": text}]})
    return model.run()


@pytest.fixture(scope="module")
def learned(tmp_path_factory):
    model = really([FAST, SLOW], scale=1)
    lines = [
        line(at, prompt_tokens=prompt, output_tokens=output, outcome="ok", variant="base", backend=trip.backend)[:-2]
        + f', "ttft_s": {trip.ttft_s}, "e2e_s": {trip.e2e_s}}}\n'
        for (at, prompt, output), trip in zip(REQUESTS, model.trips, strict=True)
    ]
    traffic = traffic_of(tmp_path_factory.mktemp("log"), lines)
    return refitted(fleet_from_status(fleet_status(model.router)), traffic), traffic


@pytest.mark.parametrize(
    ("scale", "added", "removed", "engines"),
    [
        (1, [], [], [FAST, SLOW]),
        (1.5, [], [], [FAST, SLOW]),
        (1, ["e0"], [], [FAST, SLOW, FAST]),
        (1, [], ["e1"], [FAST]),
    ],
)
def test_a_plan_foretells_what_the_engines_do(learned, scale, added, removed, engines):
    fleet, traffic = learned
    planned = [trip for _, trip in replay(fleet.changed(added, removed), traffic, scale).trips]
    real = really(engines, scale).trips

    def ttft_p95_s(trips):
        return statistics.quantiles([trip.ttft_s for trip in trips], n=20)[-1]

    assert sum(trip.e2e_s for trip in planned) == pytest.approx(sum(trip.e2e_s for trip in real), rel=0.15)
    assert ttft_p95_s(planned) == pytest.approx(ttft_p95_s(real), rel=0.3)
