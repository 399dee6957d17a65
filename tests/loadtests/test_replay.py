"""Traces and agents' sessions: from a file in each layout to the words that are sent."""

import itertools
import json
import operator

import pytest
from hypothesis import given
from hypothesis import strategies as st

from gateway.stored.request_log import LoggedArrival, LoggedRequest
from gateway.stored.traces.outlines import outlines
from gateway.stored.traces.rows import TraceRow
from loadtests.errors import UsageError
from loadtests.workload import trace
from loadtests.workload.script import Script
from tests.loadtests.support import workload

BURSTGPT = "Timestamp,Model,Request tokens,Response tokens,Total tokens,Log Type\n"
SESSIONS = "session,think_s,prompt,output,back,shared\n"


def logged(time, **fields):
    usual = {"version": 1, "source": "live", "outcome": "ok", "prompt_tokens": 10, "output_tokens": 5}
    return json.dumps({"time": time, **usual, **fields}) + "\n"


def mooncake(timestamp, prompt, output, hashes):
    return json.dumps({"timestamp": timestamp, "input_length": prompt, "output_length": output, "hash_ids": hashes})


def words(turn):
    return [word for message in turn.messages for word in message["content"].split()]


def common_length(one, other):
    return sum(itertools.takewhile(bool, map(operator.eq, one, other)))


def shared(one, other):
    return common_length(words(one), words(other))


def turns(played, salt="s"):
    script = Script(played, "0", salt)
    return [script.conversation(number)[0] for number in range(len(played.trace))]


def sent(played):
    """The time, prompt and reply of each request."""
    times = played.arrivals(played.profile.rate, played.profile.duration_s, "0")
    return [(time, len(words(turn)), turn.output_tokens) for time, turn in zip(times, turns(played), strict=True)]


LAYOUTS = {
    "log": logged(7, prompt_tokens=40, output_tokens=7) + logged(8.5, prompt_tokens=600, output_tokens=9),
    "mooncake": mooncake(500, 40, 7, [0]) + "\n\n" + mooncake(2000, 600, 9, [1, 2]),
    "mooncake as one list": f"[\n{mooncake(0, 40, 7, [0])},\n{mooncake(1500, 600, 9, [1, 2])}\n]",
    "azure 2023": (
        "TIMESTAMP,ContextTokens,GeneratedTokens\n2023-11-16 23:59:59.1234560,40,7\n2023-11-17 00:00:00.6234560,600,9"
    ),
    "azure 2024": (
        "TIMESTAMP,ContextTokens,GeneratedTokens\n2024-05-12 00:00:01+00:00,40,7\n2024-05-12 00:00:02.5+00:00,600,9"
    ),
    "burstgpt": BURSTGPT + "5,Chat,40,7,47,API log\n6.5,Chat,600,9,609,API log\n",
    "from a spreadsheet": "Monday\n\nresponse_tokens;timestamp;RequestTokens\n9;6.5;600\n;;\n7;5;40\n",
    "plain": "at_ms,prompt,output\n0,40,7\n1500,600,9\n",
}


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize(("encoding", "newline"), [("utf-8", "\n"), ("utf-8-sig", "\r\n"), ("utf-16", "\r\n")])
def test_every_layout_gives_the_same_requests(write, layout, encoding, newline):
    path = write("trace", LAYOUTS[layout].replace("\n", newline), encoding)
    assert sent(workload("--trace", path)) == [(0, 40, 7), (1.5, 600, 9)]


def test_a_log_gives_its_live_generation_requests_in_order_of_arrival(write):
    lines = [
        "Ready at http://127.0.0.1:4000\n",
        "gateway-1  | " + logged(102.5, prompt_tokens=30),
        logged(100.1, source="bench"),
        logged(100),
        logged(101, outcome="refused", prompt_tokens=None, output_tokens=None),
        logged(100.2, endpoint="embeddings"),
        logged(100.3, outcome="client_error"),
        logged(103)[:20],
    ]
    assert sent(workload("--trace", write("log", "".join(lines)))) == [(0, 10, 5), (1, 10, 5), (2.5, 30, 5)]
    assert sent(workload("--trace", write("log", logged(1, source="bench")))) == [(0, 10, 5)]


def test_a_log_needs_only_times_and_token_counts_under_the_names_that_the_gateway_writes(write):
    path = write("log", '{"time": "7", "prompt_tokens": 3, "output_tokens": 2.0}')
    assert sent(workload("--trace", path)) == [(0, 3, 2)]
    assert set(LoggedArrival.__struct_fields__) <= set(LoggedRequest.__struct_fields__)


def test_files_keep_the_fingerprints_under_which_released_runs_stored_them(write):
    log = write("log", logged(100.25) + logged(100, prompt_tokens=30, cached_tokens=16) + logged(103.1234567))
    assert workload("--trace", log, "--rate", 7).trace_fingerprint() == "3 requests, digest c7659a3154a0"
    prompts = write("a.jsonl", '{"system": "S", "instruction": "Do", "input": "this "}\n"Two"')
    assert workload("--prompts", prompts).prompts_fingerprint() == "2 prompts, digest a09bca95e018"


def test_a_logs_cached_tokens_are_a_common_prefix(write):
    log = logged(0, prompt_tokens=100, cached_tokens=64) + logged(1, prompt_tokens=80, cached_tokens=32)
    assert shared(*turns(workload("--trace", write("log", log)))) == 32


def test_mooncake_prompts_share_the_blocks_that_their_hashes_share_within_a_stage(write):
    hashes = [[0, 1], [0, 1, 2], [0, 3], [4], [0, 1, 2, 5]]
    path = write("trace", "\n".join(mooncake(time, 512 * len(ids), 20, ids) for time, ids in enumerate(hashes)))
    played = workload("--trace", path)
    for (one, one_ids), (other, other_ids) in itertools.combinations(zip(turns(played), hashes, strict=True), 2):
        assert shared(one, other) == 512 * common_length(one_ids, other_ids)
    assert shared(turns(played, "a")[0], turns(played, "b")[0]) == 0
    first, second, *_ = turns(workload("--trace", path, "--shrink", 4))
    assert (len(words(second)), second.output_tokens, shared(first, second)) == (384, 5, 256)


def test_more_hashes_than_mooncakes_blocks_need_mean_smaller_blocks(write):
    lines = [mooncake(0, 400, 1, [1, 2, 3, 4]), mooncake(1, 400, 1, [1, 2, 5, 6])]
    assert shared(*turns(workload("--trace", write("trace", "\n".join(lines))))) == 200


def test_a_burstgpt_session_grows_and_a_failed_request_gets_its_models_usual_sizes(write):
    header = "Timestamp,Session ID,Model,Request tokens,Response tokens\n"
    rows = "0,s,A,100,10\n1,,B,900,90\n2,,A,100,10\n3,s,A,200,10\n4,,A,0,0\n"
    first, unrelated, grown, failed = turns(workload("--trace", write("trace", header + rows)))
    assert (shared(first, grown), shared(first, unrelated)) == (100, 0)
    assert (len(words(failed)), failed.output_tokens) == (100, 10)


@given(st.lists(st.tuples(st.integers(1, 999), st.integers(0, 999), st.integers(0, 5), st.integers(0, 999))))
def test_an_outline_has_its_rows_size_and_ends_with_the_user(sizes):
    rows = [TraceRow(*size) for size in sizes]
    for row, outline in zip(rows, outlines(rows), strict=True):
        assert sum(passage.tokens for passage in outline) == row.prompt
        assert min(passage.tokens for passage in outline) > 0
        assert outline[-1].role == "user"


MIXED = logged(0, model="big:8b", output_tokens=1) + logged(1, model="big") + logged(2, model="big")


@pytest.mark.parametrize(
    ("flags", "outputs", "left_out"),
    [
        ([], [5, 5], "big:8b (1)"),
        (["--target", "other"], [5, 5], "big:8b (1)"),
        (["--target", "big:int4@gpu"], [5, 5], "big:8b (1)"),
        (["--target", "big:8b@gpu", "--target", "big:8b=http://127.0.0.1:1"], [1], "big (2)"),
        (["--target", "big", "--trace-model", "big:8b"], [1], "big (2)"),
        (["--trace-model", "big", "--trace-model", "big:8b"], [1, 5, 5], None),
    ],
)
def test_the_models_of_a_mixed_log_are_kept_apart(write, flags, outputs, left_out):
    played = workload("--trace", write("log", MIXED), *flags)
    assert [request.output_tokens for request in played.trace] == outputs
    assert [f"Left out: {left_out}." in notice for notice in played.notices] == ([True] if left_out else [])


def test_targets_of_two_models_both_get_the_requests_of_both(write):
    played = workload("--trace", write("log", MIXED + logged(3, model="tiny")), "--target=big", "--target=big:8b")
    assert [request.output_tokens for request in played.trace] == [1, 5, 5]
    together, left_out = played.notices
    assert "each gets the requests for big and big:8b together" in together and "Left out: tiny (1)" in left_out


@pytest.mark.parametrize("flag", ["--target", "--trace-model"])
def test_a_mixed_log_with_all_its_models_chosen_is_played_as_the_release_played_it(write, flag):
    failed = {"outcome": "refused", "prompt_tokens": None, "output_tokens": None}
    log = MIXED + logged(3, model="big:8b", **failed) + logged(4, model=None)
    played = workload("--trace", write("log", log), flag, "big", flag, "big:8b")
    assert played.trace_fingerprint() == "5 requests, digest d6359eeaeb99"


@pytest.mark.parametrize(
    ("text", "flags", "message"),
    [
        ("Ready\n" + logged(1, version=2), [], "line 2: log version 2 needs a newer Paceline"),
        ("Ready\n" + logged(1, prompt_tokens=-1), [], "line 2: .*prompt_tokens"),
        (logged(1, output_tokens=None), [], "no requests with token counts"),
        ("when,size\n1,2\n", [], "Mooncake's, Azure's or BurstGPT's layout"),
        (BURSTGPT + "1,A,5,5\nnan,A,5,5\n", [], "line 3: `Timestamp` is 'nan'"),
        (BURSTGPT + "1,A,,5\n", [], "line 2: .*`Request tokens`"),
        (BURSTGPT + "1,A,1.234,5\n", [], "`Request tokens` is '1.234': expected a whole number"),
        ("TIMESTAMP,ContextTokens,GeneratedTokens\n15:46.7,5,5\n", [], "line 2: .*a time written as 2024-"),
        (mooncake(0, 5, 5, [0]) + "\n" + mooncake(1, 5, 5, [0])[:20], [], "line 2: not valid JSON"),
        (SESSIONS + "1,0,5,5,1,0\n", [], "line 2: `back` points before"),
        (MIXED, ["--trace-model", "small"], r"no requests for `small`. Its models: big \(2\), big:8b \(1\)"),
        (logged(1), ["--users", 2], "--users"),
        (logged(1), ["--profile", "embeddings"], "chat requests"),
    ],
)
def test_a_trace_that_cannot_be_played_says_why(write, text, flags, message):
    with pytest.raises(UsageError, match=message):
        workload("--trace", write("trace", text), *flags)


def test_a_long_public_trace_is_read_only_in_part_and_says_so(write, monkeypatch):
    monkeypatch.setattr(trace, "MAX_PUBLISHED_ROWS", 2)
    played = workload("--trace", write("trace", BURSTGPT + "1,A,5,5\n" * 3 + "broken"))
    assert (len(played.trace), played.notices) == (2, ["trace: only its first 2 requests are read."])


def test_a_trace_plays_whole_and_a_rate_rescales_it(write):
    path = write("log", "".join(logged(time) for time in (0, 1, 4)))
    whole, faster = workload("--trace", path), workload("--trace", path, "--rate", 1)
    assert whole.arrivals(whole.profile.rate, whole.profile.duration_s, "0") == [0, 1, 4]
    assert faster.arrivals(1, faster.profile.duration_s, "0") == [0, 0.5, 2]
    assert faster.arrivals(2, faster.duration_at(2), "0") == [0, 0.25, 1]


@pytest.mark.parametrize(("asked_s", "duration_s", "rate"), [(60, 6, 0.5), (2, 2, 1)])
def test_a_trace_lasts_no_longer_than_it_is_and_states_the_rate_of_what_is_played(write, asked_s, duration_s, rate):
    path = write("log", "".join(logged(time) for time in (0, 1, 4)))
    profile = workload("--trace", path, "--duration", asked_s).profile
    assert (profile.duration_s, profile.rate) == (duration_s, rate)


SESSION = SESSIONS + "7,0,300,20,0,200\n7,4,400,9000,1,256\n7,500,500,5,1,200\n"


def test_a_recorded_session_is_played_by_users_with_its_sizes_pauses_and_prefixes(write):
    played = workload("--trace", write("trace", SESSION))
    assert (played.profile_name, played.profile.users) == ("agent", 4)
    script = Script(played, "0", "s")
    first, grown, rewritten = session = list(script.conversation(0))
    sizes = [(len(words(turn)), turn.output_tokens, turn.pause_s) for turn in session]
    assert sizes == [(300, 20, 4), (400, 2048, 30), (500, 5, 0)]
    assert grown.messages[:2] == first.messages
    assert [message["role"] for message in grown.messages] == ["system", "user", "assistant", "user"]
    assert [message["role"] for message in rewritten.messages] == ["system", "user"]
    assert shared(grown, rewritten) == shared(first, next(iter(script.conversation(1)))) == 200


def test_in_an_open_loop_each_arrival_is_the_next_turn_of_one_of_the_open_sessions(write):
    path = write("trace", SESSIONS + "1,0,300,20,0,200\n1,4,400,20,1,300\n")
    script = Script(workload("--trace", path, "--rate", 1), "0", "s", rate=1)
    arrivals = [turn for number in range(5) for turn in script.conversation(number)]
    assert [shared(arrivals[0], turn) for turn in arrivals] == [300, 200, 300, 200, 200]


def test_the_agent_profile_has_long_prompts_that_mostly_repeat_the_last_one():
    script = Script(workload("--profile", "agent"), "0", "s")
    sessions = [list(itertools.islice(script.conversation(number), 6)) for number in range(3)]
    pairs = [pair for session in sessions for pair in itertools.pairwise(session)]
    assert all(10_000 < len(words(earlier)) < len(words(later)) for earlier, later in pairs)
    assert all(earlier.pause_s > 0 and earlier.output_tokens <= 2048 for earlier, _ in pairs)
    assert sum(shared(*pair) for pair in pairs) > 0.8 * sum(len(words(later)) for _, later in pairs)


@pytest.mark.slow
def test_a_mixed_log_goes_only_to_the_targets_of_its_model(rig, bench, out, write):
    backends = {name: {"kind": "vllm", "url": rig.engine(step=0.001).url} for name in ("a", "b")}
    models = {name: {"variants": {"base": {"checkpoint": "m", "backends": [name]}}} for name in backends}
    gateway = rig.gateway({"backends": backends, "models": models})
    log = logged(0, model="a", output_tokens=1) + logged(0.1, model="b") + logged(0.2, model="b")
    bench("--url", gateway.url, "--trace", write("log", log))
    assert [(record["model"], record["output_tokens"]) for record in out.records()] == [("b", 5)] * 2
    assert "Left out: a (1)" in out.json("summary")["notices"][0]


@pytest.mark.slow
def test_an_engine_finds_a_sessions_earlier_turns_in_its_cache(rig, bench, out, write):
    engine = rig.engine(step=0.001, kv_tokens=100_000)
    path = write("trace", SESSIONS + "1,0,330,4,0,0\n1,0.1,650,4,1,320\n1,0.1,970,4,1,640\n")
    bench("--target", f"m={engine.url}", "--trace", path, "--users", 1, "--duration", 3)
    first_session = [record for record in out.records() if record["conversation"] == 0]
    sizes = [(record["prompt_tokens"], record["cached_tokens"]) for record in first_session]
    assert sizes == [(330, 0), (650, 320), (970, 640)]
