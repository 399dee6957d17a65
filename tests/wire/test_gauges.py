import pytest
from hypothesis import given, seed
from hypothesis import strategies as st

from gateway.wire.gauges import ANY_ENGINE, LLAMACPP, SGLANG, VLLM, GaugeReader, Load

NAMES = [
    ("vllm:num_requests_running", "vllm:num_requests_waiting", "vllm:kv_cache_usage_perc"),
    ("sglang:num_running_reqs", "sglang:num_queue_reqs", "sglang:token_usage"),
    ("sglang_num_running_reqs", "sglang_num_queue_reqs", "sglang_token_usage"),
    ("llamacpp:requests_processing", "llamacpp:requests_deferred", "llamacpp:kv_cache_usage_ratio"),
]
REPEATS = ['priority="1"', 'tp_rank="1"', 'pp_rank="2"']
ranks = st.lists(st.builds(Load, st.integers(0, 999), st.integers(0, 999), st.floats(0, 1)), min_size=1, max_size=4)


@pytest.mark.parametrize(
    ("engines", "page", "load"),
    [
        (
            [VLLM],
            'vllm:num_requests_running{engine="0"} 2.0\nvllm:num_requests_running{engine="1"} 1e1',
            Load(12, ranks=2),
        ),
        ([VLLM], 'vllm:num_requests_running{m="a} b"} 1 170000\nvllm:gpu_cache_usage_perc 0.5', Load(1, None, 0.5)),
        ([VLLM], "vllm:num_requests_running NaN\nvllm:num_requests_running 1e999", None),
        ([VLLM], "llamacpp:requests_processing 1", None),
        ([SGLANG], 'sglang_num_running_reqs{priority=""} 3\nsglang_num_running_reqs{priority="1"} 3', Load(3)),
        ([SGLANG], 'sglang:num_running_reqs{tp_rank="0"} 3\nsglang:num_running_reqs{tp_rank="1"} 3', Load(3)),
        ([LLAMACPP, VLLM], "llamacpp:requests_processing 1\nvllm:num_requests_running 2", Load(3, ranks=2)),
    ],
)
def test_gauges(engines, page, load):
    assert GaugeReader(*engines).read(page.encode()) == load


@pytest.mark.parametrize(
    ("lines", "tokens"),
    [
        (['vllm:cache_config_info{block_size="16",hash_block_size="4",num_gpu_blocks="100"} 1.0'], 1600),
        (['vllm:cache_config_info{block_size="16",kv_cache_size_tokens="5000",num_gpu_blocks="100"} 1.0'] * 2, 10_000),
        (['vllm:cache_config_info{block_size="16",num_gpu_blocks="None"} 1.0'], None),
        ([f'sglang:max_total_num_tokens{{tp_rank="{rank}"}} 8192.0' for rank in range(2)], 8192),
        (["sglang:max_total_num_tokens 1.2e+06"], 1_200_000),
    ],
)
def test_the_size_of_the_kv_cache(lines, tokens):
    page = "\n".join(["vllm:num_requests_running 0", *lines])
    assert ANY_ENGINE.read(page.encode()).cache_tokens == tokens


def test_open_requests_are_those_running_and_waiting():
    assert [Load(4, 2).open_requests, Load(4).open_requests] == [6, 4]


@seed(1)
@given(st.sampled_from(NAMES), ranks, st.sampled_from(["\n", "\r\n"]), st.randoms())
def test_ranks_add_up_among_repeats_and_other_metrics(names, ranks, newline, random):
    lines = []
    for number, rank in enumerate(ranks):
        for name, value in zip(names, (rank.running, rank.waiting, rank.cache_usage), strict=True):
            lines.append(f'{name}{{dp_rank="{number}",priority="",tp_rank="0"}} {float(value)}')
            lines.append(f"{name}{{{random.choice(REPEATS)}}} {value}")
            lines += [f"# HELP {name} 7", f"{name}_total 7", f"other_{name} 7"]
    random.shuffle(lines)
    assert ANY_ENGINE.read(newline.join(lines).encode()) == Load(
        running=sum(rank.running for rank in ranks),
        waiting=sum(rank.waiting for rank in ranks),
        cache_usage=max(rank.cache_usage for rank in ranks),
        ranks=len(ranks),
    )


@seed(1)
@given(st.lists(st.sampled_from(["1e308", "1e999", "-1", "NaN", "+Inf", "", "0.4", "7"]) | st.text(max_size=4)))
def test_odd_values_never_raise_or_give_a_negative_load(values):
    load = ANY_ENGINE.read("".join(f"vllm:num_requests_running {value}\n" for value in values).encode())
    assert load is None or load.running >= 0
