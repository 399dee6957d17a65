"""The paged engine's timing and its KV pool, against figures that are worked out by hand."""

import pytest

from gateway.simulation.clock import FakeClock
from testbed.clocked_engine import ClockedEngine
from testbed.engine import EngineOptions

PAGED = {"step": 0.1, "prefill_rate": 1000, "kv_tokens": 1600, "prefill_chunk": 100}


def chat(word, prompt_tokens, reply_tokens):
    text = f"{word} " * (prompt_tokens - 1) + f"#{reply_tokens}"
    return {"model": "m", "messages": [{"role": "user", "content": text}], "max_tokens": 32_000}


class Bench:
    def __init__(self, **changes):
        self.clock = FakeClock()
        self.engine = ClockedEngine(EngineOptions(**PAGED | changes), self.clock)

    def start(self, *sizes):
        times = []
        generation = self.engine.start(chat(*sizes), lambda _: times.append(self.clock.now))
        generation.times = times
        return generation

    def finish(self, *sizes):
        generation = self.start(*sizes)
        self.clock.run()
        return generation


def test_prefill_pays_for_attention_and_decode_for_context():
    generation = Bench(per_pair=1e-5, per_seq=0.01, per_context=1e-4).finish("a", 200, 3)
    first = 200 / 1000 + 1e-5 * 200 * 200 / 2
    second = first + 0.1 + 0.01 + 1e-4 * 201
    third = second + 0.1 + 0.01 + 1e-4 * 202
    assert generation.times == pytest.approx([first, second, third])


@pytest.mark.parametrize(("chunks_per_step", "second_token_at"), [(1, 0.2), (3, 0.4)])
def test_a_long_prefill_holds_up_the_batch_for_some_chunks_at_a_time(chunks_per_step, second_token_at):
    bench = Bench(chunks_per_step=chunks_per_step)
    short = bench.start("a", 10, 2)
    bench.finish("b", 1000, 1)
    assert short.times == pytest.approx([0.1, second_token_at])


def test_a_request_waits_for_room_in_the_pool_unless_it_shares_its_blocks():
    bench = Bench()
    first = bench.start("a", 1000, 50)
    twin = bench.start("a", 1000, 2)
    other = bench.finish("b", 1000, 2)
    assert twin.times[-1] < first.times[-1] < other.times[0]
    assert twin.cached == 992


def test_the_cache_loses_the_tail_of_its_oldest_prompt_first():
    bench = Bench()
    for word in "abc":
        bench.finish(word, 641, 1)  # Each leaves 40 of the pool's 100 blocks, and needs one more while it runs.
    assert bench.finish("b", 641, 1).cached == 640
    assert bench.finish("a", 641, 1).cached == 19 * 16


def test_only_the_computed_part_of_an_abandoned_prompt_is_cached():
    bench = Bench()
    abandoned = bench.start("a", 1000, 1)
    bench.clock.at(0.35, lambda: setattr(abandoned, "gone", True))
    bench.clock.run()
    assert bench.finish("a", 1000, 1).cached == 400


def test_the_gauge_counts_held_blocks_only():
    bench = Bench()
    loads = []
    for at in (1, 100):
        bench.clock.at(at, lambda: loads.append(bench.engine.load()))
    bench.finish("a", 700, 99)
    assert [(load.running, load.cache_usage, load.cache_tokens) for load in loads] == [(1, 0.5, 1600), (0, 0, 1600)]


def test_the_server_has_the_same_cache_and_tells_its_size(rig):
    engine = rig.engine(**PAGED | {"step": 0.001, "prefill_rate": 1e6})
    usages = [engine.post("/v1/chat/completions", chat("a", 100, 7)).json()["usage"] for _ in range(2)]
    assert [usage["prompt_tokens_details"]["cached_tokens"] for usage in usages] == [0, 96]
    assert usages[0]["completion_tokens"] == 7
    assert 'vllm:cache_config_info{block_size="16",num_gpu_blocks="100"} 1.0' in engine.get("/metrics").text
