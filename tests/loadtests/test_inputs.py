"""Profiles, prompt files and traces, as users write them."""

import argparse
import gc
import json

import pytest

from gateway.stored.request_log import LoggedArrival, LoggedRequest
from loadtests.cli import bench
from loadtests.errors import UsageError
from loadtests.run.options import read_workload
from loadtests.workload import entries
from loadtests.workload.profile_files import built_in
from loadtests.workload.prompts import MAX_PROMPTS, read_prompts
from loadtests.workload.trace import TracedRequest, read_trace


def workload(*flags):
    parser = argparse.ArgumentParser()
    bench.configure(parser)
    return read_workload(parser.parse_args([str(flag) for flag in flags]))


@pytest.fixture
def write(tmp_path):
    def write(name, text, encoding="utf-8"):
        (tmp_path / name).write_bytes(text.encode(encoding))
        return tmp_path / name

    return write


def user(text):
    return {"role": "user", "content": text}


def test_every_built_in_profile_loads():
    names = "burst chat default long-context rag reasoning smoke soak sweep video vision"
    assert built_in() == names.split()
    assert all(workload("--profile", name).profile.description for name in built_in())
    gc.collect()  # some ways to spell a range's type crash the collector


def test_flags_override_the_profile_and_can_change_the_loop():
    profile = workload("--profile", "chat", "--rate", 3, "--output-tokens", 7, "--warmup", 0).profile
    assert (profile.rate, profile.users, profile.output_tokens, profile.warmup_s) == (3, None, 7, 0)
    assert profile.turns == (3, 6)
    assert workload("--profile", "burst", "--users", 2).profile.rate is None


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("user: 3", "Did you mean `users`"),
        ("objective: {ttft: 1}", "Did you mean `ttft_s`"),
        ("users: 2\nrate: 1", "not both"),
        ("users: 2\nusers: 3", "duplicate key"),
        ("rate: .nan", "rate"),
        ("duration_s: 0", "duration_s"),
        ("input_tokens: [9, 3]", r"\[3, 9\]"),
        ("sweep: true", "needs a `rate`"),
        ("body: {stream: false}", "may not set `stream`"),
        ("thresholds: [ttft_p96_s<1]", "Did you mean"),
        ("rate: 10000\nduration_s: 10000", "1,000,000"),
        ("version: 2", "newer Paceline"),
        ("arrivals: gamma", "It can be poisson, constant, bursty"),
        ("users: [", "not valid YAML"),
        ("- users", "a profile holds"),
    ],
)
def test_a_bad_profile_says_what_to_fix(write, text, message):
    with pytest.raises(UsageError, match=message):
        workload("--profile", write("p.yaml", text))


FORMATS = {
    "a.jsonl": '{"messages": [{"role": "user", "content": "Où, then?"}]}\n\n[{"role": "user", "content": "Two"}]\n',
    "batch.jsonl": '{"body": {"messages": [{"role": "user", "content": "Où, then?"}]}}\n{"Prompt": "Two"}',
    "sharegpt.json": json.dumps(
        [
            {"conversations": [{"from": "human", "value": "Où, then?"}, {"from": "gpt", "value": "Here"}]},
            {"conversations": []},
            {"conversations": [{"from": "human", "value": "Two"}]},
        ],
        indent=2,
    ),
    "a.csv": 'id,prompt\n1,"Où, then?"\n,\n2,Two\n',
    "excel.CSV": "My prompts;\n\nID; Question \n1;Où, then?\n2;Two\n",
    "a.tsv": "text\tid\nOù, then?\t1\nTwo\t2\n",
    "a.txt": "Où, then?\n\n  \nTwo",
    "lines.json": '{"prompt": "Où, then?"}\n{"prompt": "Two"}\n',
    "from-jq.json": '{\n  "prompt": "Où, then?"\n}\n{\n  "prompt": "Two"\n}\n',
    "pipes.csv": "Saved on Monday, by me\nid | prompt\n1 | Où, then?\n2 | Two\n",
    "commas-in-a-name.csv": "prompt;size (s, m, l)\nOù, then?;s\nTwo;m\n",
    "quoted.csv": '"Voice, text, video"\n"wrapped\nname";"Prompt"\n"1";"Où, then?"\n"2";"Two"\n',
    "one-column-under-a-title.csv": 'Saved on Monday, by me\nprompt\n"Où, then?"\nTwo\n',
    "one-column.csv": 'prompt\n"Où, then?"\nTwo\n',
}


@pytest.mark.parametrize("name", FORMATS)
@pytest.mark.parametrize(("encoding", "newline"), [("utf-8", "\n"), ("utf-8-sig", "\r\n"), ("utf-16", "\r\n")])
def test_prompts_read_the_same_however_they_were_saved(write, name, encoding, newline):
    path = write(name, FORMATS[name].replace("\n", newline), encoding)
    assert read_prompts(path) == [[user("Où, then?")], [user("Two")]]


def test_a_column_name_in_the_data_does_not_choose_the_delimiter(write):
    path = write("a.csv", "id;prompt\n1;Hello\n2;Compare voice, text, and video\n")
    assert read_prompts(path) == [[user("Hello")], [user("Compare voice, text, and video")]]


def test_half_an_emoji_is_replaced(write):
    assert read_prompts(write("a.jsonl", r'[{"role": " User", "content": "Hi \ud83d"}]')) == [[user("Hi ?")]]


def test_an_instruction_keeps_its_input_and_system_prompt(write):
    path = write("a.jsonl", '{"system": "Be brief", "instruction": "Translate", "input": "Bonjour", "output": "Hi"}')
    assert read_prompts(path) == [[{"role": "system", "content": "Be brief"}, user("Translate\n\nBonjour")]]


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("a.jsonl", '{"prompt": "a"}\n{"prompt": ', "line 2: not valid JSON"),
        ("a.jsonl", '{"prompt": "a"}\n\n{"title": "b"}', "line 3: expected `messages`"),
        ("a.json", '[{"messages": [{"content": "a"}]}]', "entry 1: each message needs"),
        ("a.jsonl", '[{"role": "usr", "content": "a"}]', "the role 'usr' is none of"),
        ("a.csv", "id,title\n1,a\n", "no header names a prompt column"),
        ("a.csv", "query,type\nWhat is DNS?,question\nWhat is TCP?,question\n", "no header names"),
        ("a.csv", "query,type\nWrite a poem,instruction\nSing,instruction\n", "no header names"),
        ("a.csv", ",type\n0,question\n1,question\n", "no header names"),
        ("a.csv", "query;id\nCompare voice, text, and video;1\nHello;2\n", "no header names"),
        pytest.param("a.json", "[" * 100_000, "line 1: the JSON is nested too deeply", id="deep"),
        pytest.param("a.json", f'[{{"role": "user", "content": {"[" * 99}{"]" * 99}}}]', "too deeply", id="deep part"),
        ("a.csv", "prompt\nyes, and no\n", "line 2: more cells"),
        ("a.csv", 'prompt\n"open\nnext\n', "unexpected end"),
        ("a.csv", "Title\n\nid;prompt\n\n1;yes; and no\n", "line 5: more cells"),
        ("a.json", '\n[\n  "a",\n  b\n]', "line 4: not valid JSON"),
        ("a.json", '{\n"prompt": "a"\n}\n{\n"title": "b"\n}', "line 4: expected `messages`"),
        ("a.txt", "\n\n", "no prompts"),
        ("a.txt", "", "no prompts"),
    ],
)
def test_a_bad_prompt_file_names_the_place(write, name, text, message):
    with pytest.raises(UsageError, match=message):
        read_prompts(write(name, text))


def test_other_encodings_and_huge_files_are_refused(write, monkeypatch):
    with pytest.raises(UsageError, match="save the file as UTF-8"):
        read_prompts(write("a.txt", "Où, then?", "cp1252"))
    monkeypatch.setattr(entries, "MAX_BYTES", 3)
    with pytest.raises(UsageError, match="over the limit"):
        read_prompts(write("a.txt", "four"))


def logged(time, **fields):
    usual = {"version": 1, "source": "live", "outcome": "ok", "prompt_tokens": 10, "output_tokens": 5}
    return json.dumps({"time": time, **usual, **fields})


def test_a_trace_is_the_live_generation_requests_in_order_of_arrival(write):
    lines = [
        "Ready at http://127.0.0.1:4000",
        "gateway-1  | " + logged(102.5, prompt_tokens=30, cached_tokens=16),
        logged(100),
        logged(101, outcome="refused", prompt_tokens=None, output_tokens=None),
        logged(100.1, source="bench"),
        logged(100.2, endpoint="embeddings"),
        logged(100.3, outcome="client_error"),
        logged(103)[:20],
    ]
    assert read_trace(write("log", "\n".join(lines))) == [
        TracedRequest(0, 10, 0, 5),
        TracedRequest(1, 10, 0, 5),
        TracedRequest(2.5, 30, 16, 5),
    ]


def test_a_trace_needs_only_times_and_token_counts_under_the_names_that_the_gateway_writes(write):
    path = write("log", '{"time": "7", "prompt_tokens": 3, "output_tokens": 2.0}', "utf-16")
    assert read_trace(path) == [TracedRequest(0, 3, 0, 2)]
    assert set(LoggedArrival.__struct_fields__) <= set(LoggedRequest.__struct_fields__)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        (logged(1, version=2), "line 2: log version 2 needs a newer Paceline"),
        (logged(1, prompt_tokens=-1), "line 2: .*prompt_tokens"),
        (logged(1, output_tokens=None), "no requests with token counts"),
    ],
)
def test_a_bad_trace_says_why(write, line, message):
    with pytest.raises(UsageError, match=message):
        read_trace(write("log", f"Ready\n{line}"))


def test_a_trace_plays_whole_and_rate_rescales_it(write):
    path = write("log", "\n".join(logged(time) for time in (0, 1, 4)))
    whole, faster = workload("--trace", path), workload("--trace", path, "--rate", 1)
    assert whole.arrivals(whole.profile.rate, whole.profile.duration_s, "0") == [0, 1, 4]
    assert faster.arrivals(1, faster.profile.duration_s, "0") == [0, 0.5, 2]
    with pytest.raises(UsageError, match="--users"):
        workload("--trace", path, "--users", 2)


@pytest.mark.parametrize(("asked_s", "duration_s", "rate"), [(60, 6, 0.5), (2, 2, 1)])
def test_a_trace_lasts_no_longer_than_it_is_and_states_the_rate_of_what_is_played(write, asked_s, duration_s, rate):
    path = write("log", "\n".join(logged(time) for time in (0, 1, 4)))
    profile = workload("--trace", path, "--duration", asked_s).profile
    assert (profile.duration_s, profile.rate) == (duration_s, rate)


LINE_FORMATS = {
    "a.txt": ("", "Some words\n"),
    "a.jsonl": ("", '{"prompt": "Some words"}\n'),
    "a.csv": ("id,prompt\n", "1,Some words\n"),
    "no-suffix": ("\n", '{"prompt": "Some words"}\n'),
}


@pytest.mark.parametrize("name", LINE_FORMATS)
def test_a_line_format_is_not_read_past_the_prompt_limit(tmp_path, name):
    header, line = LINE_FORMATS[name]
    (tmp_path / name).write_bytes((header + line * 2 * MAX_PROMPTS).encode() + b"\xff is not UTF-8")
    assert read_prompts(tmp_path / name) == [[user("Some words")]] * MAX_PROMPTS
