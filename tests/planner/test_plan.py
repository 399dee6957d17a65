"""Plans whose right answers can be worked out by hand."""

import random

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gateway.errors import ConfigError
from gateway.stored.traces.outlines import outlines
from gateway.stored.traces.rows import TraceRow
from loadtests.workload.profile import Objective
from planner.cache import PassageCache
from planner.reading import read_traffic
from planner.refit import refitted
from planner.replay import replay
from planner.schedule import MIXED, PREFILL_FIRST, Decoding, Schedule
from tests.planner.support import ROUND, backend, fleet, line, plan_of, traffic_of

EACH_SECOND = [line(second) for second in range(60)]


def trips_of(folder, lines, *backends):
    return [trip for _, trip in replay(fleet(*backends), traffic_of(folder, lines), scale=1).trips]


def test_one_slot_takes_twice_the_traffic_that_fills_half_of_its_time(tmp_path):
    today = plan_of(tmp_path, EACH_SECOND, backend("a")).today
    assert (today.figures.ttft_p95_s, today.figures.e2e_mean_s) == pytest.approx((0.1, 0.5))
    assert today.backends[0].use == pytest.approx(0.5, abs=0.01)
    assert today.growth.max_scale == pytest.approx(2, rel=0.03)
    assert "first tokens come too late, most often on a, where requests wait for one of its slots (1)" in (
        today.growth.bottleneck
    )


@pytest.mark.parametrize(("change", "max_scale"), [({"added": ["a", "a"]}, 8), ({"removed": ["b"]}, 2)])
def test_backends_can_be_added_and_removed(tmp_path, change, max_scale):
    plan = plan_of(tmp_path, EACH_SECOND, backend("a"), backend("b"), **change)
    assert plan.today.growth.max_scale == pytest.approx(4, rel=0.04)
    assert plan.changed.growth.max_scale == pytest.approx(max_scale, rel=0.04)


def test_a_queue_grows_under_more_traffic_than_fits(tmp_path):
    changed = plan_of(tmp_path, EACH_SECOND, backend("a"), scale=4).changed
    assert changed.figures.e2e_mean_s == pytest.approx(0.5 + 0.25 * 59 / 2)


@pytest.mark.parametrize("name", ["m", "m:base", "m@a"])
def test_without_its_only_backend_a_model_is_refused(tmp_path, name):
    changed = plan_of(tmp_path, EACH_SECOND, backend("a"), removed=["a"], model=name).changed
    assert (changed.figures.refused, changed.figures.e2e_mean_s, changed.growth.max_scale) == (60, None, 0)
    assert (
        changed.growth.bottleneck
        == f"However light the traffic, requests are refused: no backend is left for `{name}`."
    )


def test_a_prefill_holds_up_the_batch_and_each_request_adds_to_a_step(tmp_path):
    engine = backend("a", ROUND._replace(sequence_s=0.01), slots=2)
    first, second = trips_of(tmp_path, [line(0), line(0.295)], engine)
    assert second.ttft_s == pytest.approx(0.005 + 0.1)
    assert first.e2e_s == pytest.approx(0.1 + 10 * 0.02 + 0.1 + 30 * 0.03)


@pytest.mark.parametrize(
    ("decoding", "steps"), [(Decoding.WITH_EACH_CHUNK, 4), (Decoding.BETWEEN_CHUNKS, 3), (Decoding.AFTER_ALL_CHUNKS, 0)]
)
def test_a_prompt_of_four_chunks_waits_for_the_steps_that_its_engine_takes_meanwhile(tmp_path, decoding, steps):
    engine = backend("a", slots=2, schedule=Schedule(decoding, chunk_tokens=256))
    _first, second = trips_of(tmp_path, [line(0), line(0.295)], engine)
    assert second.ttft_s == pytest.approx(0.005 + 0.1 + steps * 0.01)


@pytest.mark.parametrize(("chunk_tokens", "ttfts_s"), [(1000, [0.1, 0.19, 0.28]), (2000, [0.1, 0.29, 0.28])])
def test_prompts_that_end_in_one_chunk_start_together(tmp_path, chunk_tokens, ttfts_s):
    schedule = PREFILL_FIRST._replace(chunk_tokens=chunk_tokens)
    engine = backend("a", slots=3, cache_tokens=None, schedule=schedule)  # So the router holds no prompt back.
    trips = trips_of(tmp_path, [line(0), line(0.01), line(0.02)], engine)
    assert [trip.ttft_s for trip in trips] == pytest.approx(ttfts_s)


@pytest.mark.parametrize(("calls_hold_up_batch", "e2e_s"), [(False, 0.8), (True, 1.0)])
def test_a_calls_fixed_time_may_hold_up_the_batch(tmp_path, calls_hold_up_batch, e2e_s):
    schedule = PREFILL_FIRST._replace(calls_hold_up_batch=calls_hold_up_batch)
    engine = backend("a", ROUND._replace(call_s=0.2), slots=2, schedule=schedule)
    first, _second = trips_of(tmp_path, [line(0), line(0.4)], engine)
    assert first.e2e_s == pytest.approx(e2e_s)


@pytest.mark.parametrize(
    "schedule",
    [
        MIXED,
        MIXED._replace(chunk_tokens=256),
        MIXED._replace(calls_hold_up_batch=True),
        PREFILL_FIRST,
        Schedule(Decoding.BETWEEN_CHUNKS, 256),
    ],
)
def test_a_log_tells_the_engines_schedule_and_sharpens_its_rates(tmp_path, schedule):
    rng = random.Random(1)
    sizes = [{"prompt_tokens": rng.randint(50, 5000), "output_tokens": rng.randint(2, 40)} for _ in range(150)]
    times = sorted(rng.uniform(0, 100) for _ in sizes)
    rates = ROUND._replace(call_s=0.05)
    real = backend("a", rates, slots=16, cache_tokens=None, schedule=schedule)
    trips = trips_of(tmp_path, [line(at, **size) for at, size in zip(times, sizes, strict=True)], real)
    served = {"outcome": "ok", "variant": "base", "backend": "a"}
    log = [
        line(at, **size, **served, ttft_s=trip.ttft_s, e2e_s=trip.e2e_s)
        for at, size, trip in zip(times, sizes, trips, strict=True)
    ]

    believed = backend("a", rates._replace(prefill_token_s=1.2e-4, step_s=0.008), slots=16, schedule=MIXED)
    [learned] = refitted(fleet(believed), traffic_of(tmp_path, log)).backends
    assert learned.schedule == schedule
    fitted = learned.targets[0].rates
    assert (fitted.prefill_token_s, fitted.step_s) == pytest.approx((1e-4, 0.01), rel=0.05)


def test_requests_wait_for_room_in_the_cache(tmp_path):
    growth = plan_of(tmp_path, EACH_SECOND, backend("a", slots=8, cache_tokens=1500)).today.growth
    assert growth.max_scale == pytest.approx(2, rel=0.03)
    assert "room in its KV cache" in growth.bottleneck


@pytest.mark.parametrize(("cache_tokens", "ttft_s"), [(100_000, 0.02), (1041, 0.12)])
def test_a_shared_prefix_is_cached_until_others_push_it_out(tmp_path, cache_tokens, ttft_s):
    lines = [line(0), line(1), line(2, prompt_tokens=1200, prefix_of="r0", prefix_tokens=1000)]
    assert trips_of(tmp_path, lines, backend("a", cache_tokens=cache_tokens))[2].ttft_s == pytest.approx(ttft_s)


def test_pins_priorities_and_deadlines_are_replayed(tmp_path):
    terms = [{}, {"priority": "low"}, {"priority": "high"}, {"ttft_limit_s": 0.01}]
    lines = [line(place / 100, asked_for="m@b", **fields) for place, fields in enumerate(terms)]
    first, low, high, hurried = trips_of(tmp_path, lines, backend("a"), backend("b"))
    assert [first.backend, low.backend, high.backend] == ["b"] * 3
    assert high.ttft_s < low.ttft_s
    assert hurried.error


@pytest.mark.parametrize(("e2e_s", "error"), [(0.5, 0), (1.5, -2 / 3)])
def test_the_self_check_shows_the_error_and_a_log_of_another_engine_is_not_fitted(tmp_path, e2e_s, error):
    served = {"outcome": "ok", "variant": "base", "backend": "a", "ttft_s": 0.1, "e2e_s": e2e_s}
    plan = plan_of(tmp_path, [line(2 * n, **served) for n in range(30)], backend("a"))
    assert plan.self_check.e2e_mean_error == pytest.approx(error, abs=0.001)
    assert any("do not rely on this plan" in notice for notice in plan.notices) == bool(error)


def test_sizes_that_were_never_measured_are_named(tmp_path):
    objective = Objective(ttft_s=1)
    [brevity] = plan_of(tmp_path, EACH_SECOND, backend("a"), objective=objective).notices
    assert "the traffic lasts only" in brevity
    lines = [line(n / 4, prompt_tokens=2000) for n in range(20)]
    notice = plan_of(tmp_path, lines, backend("a", slots=4), objective=objective).notices[0]
    assert "batches of 4 on a (seen: 1); prompts of 2,000 tokens on a (seen: 1,000)" in notice


def test_only_a_target_that_the_traffic_can_reach_needs_a_speed(tmp_path):
    backends = (backend("a"), backend("b", rates=None))
    with pytest.raises(ConfigError, match=r"paceline bench --url u --target m:base@b$"):
        plan_of(tmp_path, EACH_SECOND, *backends, fleet_flags=["--url", "u"])
    assert plan_of(tmp_path, EACH_SECOND, *backends, model="m@a").today.figures.refused == 0


def test_rotated_mixed_and_cut_off_logs_are_read_in_order_of_arrival(tmp_path):
    older, newer = tmp_path / "log.1", tmp_path / "log"
    older.write_text(line(0)[20:] + "one  | " + line(3) + "Ready.\n" + "two  | " + line(1))
    newer.write_text(line(3) + line(2) + line(4)[:-9])
    assert [arrival.at_s for arrival in read_traffic([newer, older], users=1).arrivals] == [1, 2, 3]


def test_a_prefix_is_shared_across_rotated_files(tmp_path):
    older, newer = tmp_path / "log.1", tmp_path / "log"
    older.write_text(line(0))
    newer.write_text(line(1, prompt_tokens=1200, prefix_of="r0", prefix_tokens=1000))
    [_, (_, sequel)] = replay(fleet(backend("a")), read_traffic([newer, older], users=1), scale=1).trips
    assert sequel.ttft_s == pytest.approx(0.02)


def test_an_old_log_and_a_model_that_is_gone_get_notices(tmp_path):
    old, gone = plan_of(tmp_path, [line(0, priority=None), line(1, model="gone")], backend("a")).notices[:2]
    assert old.startswith("1 of the log's lines lack")
    assert gone.endswith("left out: gone (1).")


def test_requests_past_their_keys_rate_are_no_load(tmp_path):
    lines = [line(0), line(1, outcome="refused", error="requests_per_minute", prompt_tokens=None)]
    assert len(traffic_of(tmp_path, lines).arrivals) == 1


def test_the_busiest_stretch_finds_the_cache_as_earlier_requests_left_it(tmp_path):
    sequels = [line(at, prompt_tokens=1200, prefix_of="r0", prefix_tokens=1000) for at in (100, 101, 102)]
    busiest = traffic_of(tmp_path, [line(0), *sequels]).busiest(3)
    trips = [trip for _, trip in replay(fleet(backend("a")), busiest, scale=1).trips]
    assert [trip.ttft_s for trip in trips] == pytest.approx([0.02] * 3)


def test_a_trace_of_sessions_is_played_by_users_who_wait_for_their_replies(tmp_path):
    rows = [f"{session},1000,41,0.5\n" for session in range(8) for _turn in range(10)]
    today = plan_of(tmp_path, ["session,prompt,output,think_s\n", *rows], backend("a", slots=8)).today
    assert today.figures.requests == 80
    assert today.backends[0].largest_batch == 2


_SIZES = st.integers(1, 400)


@settings(max_examples=40)
@given(st.lists(st.builds(TraceRow, _SIZES, _SIZES, st.integers(0, 3), _SIZES), max_size=20), st.randoms())
def test_the_cache_gives_back_all_that_it_held(rows, rng):
    cache = PassageCache(1000)
    running = []
    for row, outline in zip(rows, outlines(rows), strict=True):
        assert 0 <= cache.hold(outline, row.output) < row.prompt
        running.append((outline, row.output))
        if rng.random() < 0.6:
            cache.release(*running.pop(rng.randrange(len(running))))
    for request in running:
        cache.release(*request)
    assert cache.held_tokens == 0
