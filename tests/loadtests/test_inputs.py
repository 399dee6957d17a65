"""Profiles and prompt files, as users write them."""

import gc
import json

import pytest

from loadtests.errors import UsageError
from loadtests.workload import entries
from loadtests.workload.profile_files import built_in
from loadtests.workload.prompts import MAX_PROMPTS, Prompt, read_prompts
from tests.loadtests.support import workload


def user(text):
    return {"role": "user", "content": text}


def messages_in(path):
    return [prompt.messages for prompt in read_prompts(path).prompts]


def test_every_built_in_profile_loads():
    names = "agent burst chat default embeddings long-context rag reasoning rerank smoke soak sweep video vision"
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
        ("{users: 2, users: 3}", "duplicate key `users`"),
        ("objective:\n  ttft_s: 1\n  ttft_s: 9", "duplicate key `ttft_s`"),
        ("description: 2025-02-30", "not valid YAML: day"),
        ("rate: .nan", "rate"),
        ("duration_s: 0", "duration_s"),
        ("input_tokens: [9, 3]", r"\[3, 9\]"),
        ("sweep: true", "needs a `rate`"),
        ("body: {stream: false}", "may not set `stream`"),
        ("thresholds: [ttft_p96_s<1]", "Did you mean"),
        ("rate: 10000\nduration_s: 10000", "1,000,000"),
        ("endpoint: rerank\nturns: 2", "`turns` does not go with rerank"),
        ("endpoint: embeddings\nmetric: ttft", "`metric` does not go with embeddings"),
        ("endpoint: embeddings\ntexts: 100000", "over 2,000,000 tokens"),
        ("texts: 4", "`texts` does not go with chat"),
        ("agent: true\ninput_tokens: 9", "`input_tokens` does not go with `agent`"),
        ("shrink: 4", "goes with --trace or the `agent` profile"),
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
    assert messages_in(path) == [[user("Où, then?")], [user("Two")]]


def test_a_column_name_in_the_data_does_not_choose_the_delimiter(write):
    path = write("a.csv", "id;prompt\n1;Hello\n2;Compare voice, text, and video\n")
    assert messages_in(path) == [[user("Hello")], [user("Compare voice, text, and video")]]


def test_half_an_emoji_is_replaced(write):
    assert messages_in(write("a.jsonl", r'[{"role": " User", "content": "Hi \ud83d"}]')) == [[user("Hi ?")]]


def test_an_instruction_keeps_its_input_and_system_prompt(write):
    path = write("a.jsonl", '{"system": "Be brief", "instruction": "Translate", "input": "Bonjour", "output": "Hi"}')
    assert messages_in(path) == [[{"role": "system", "content": "Be brief"}, user("Translate\n\nBonjour")]]


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("a.jsonl", '{"prompt": "a"}\n{"prompt": ', "line 2: not valid JSON"),
        ("a.jsonl", '{"prompt": "a"}\n\n{"title": "b"}', "line 3: expected `messages`"),
        ("a.json", '[{"messages": [{"content": "a"}]}]', "entry 1: each message needs"),
        ("a.jsonl", '[{"role": "usr", "content": "a"}]', "the role 'usr' is none of"),
        ("a.jsonl", '{"turns": [["a"]]}', "each of `turns` is what the user says"),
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
        messages_in(write(name, text))


def test_other_encodings_and_huge_files_are_refused(write, monkeypatch):
    with pytest.raises(UsageError, match="save the file as UTF-8"):
        messages_in(write("a.txt", "Où, then?", "cp1252"))
    monkeypatch.setattr(entries, "MAX_BYTES", 3)
    with pytest.raises(UsageError, match="over the limit"):
        messages_in(write("a.txt", "four"))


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
    assert messages_in(tmp_path / name) == [[user("Some words")]] * MAX_PROMPTS


def only_prompt(write, entry):
    prompts, notices = read_prompts(write("a.jsonl", json.dumps(entry)))
    assert not notices
    return prompts[0]


def sharegpt(*turns, **columns):
    return {"conversations": [{"from": speaker, "value": text} for speaker, text in turns], **columns}


CHOICES = "Q?\n\nA. w\nB. x\nC. y\nD. z\n\nAnswer with the letter of the right choice."


@pytest.mark.parametrize(
    ("entry", "text"),
    [
        ({"id": 7, "context": "Facts.", "question": "Q?", "answers": {"text": ["x"]}}, "Facts.\n\nQ?"),
        ({"instruction": "Sum up.", "context": "Facts.", "response": "x", "category": "c"}, "Sum up.\n\nFacts."),
        ({"instruction": "Sum up.", "context": ""}, "Sum up."),
        ({"input": "Q?", "documents": ["One.", "Two."]}, "One.\n\nTwo.\n\nQ?"),
        ({"Instruction": "Be exact.", "Passage": "Facts.", "Question": "Q?"}, "Be exact.\n\nFacts.\n\nQ?"),
        ({"prompt": "Given Facts. Q?", "context": "Facts."}, "Given Facts. Q?"),
        (sharegpt(("human", "Q?"), tools="[]"), "Q?"),
        ({"problem": "Q?", "solution": "x"}, "Q?"),
        ({"prompt": [user("Q?")]}, "Q?"),
        ({"conversation": [user("Q?"), {"role": "assistant", "content": "x"}]}, "Q?"),
        ({"custom_id": "1", "method": "POST", "url": "/v1/completions", "body": {"prompt": "Q?"}}, "Q?"),
        ({"question": "Q?", "choices": list("wxyz"), "answer": 1}, CHOICES),
        ({"question": "Q?", "choices": {"text": list("wxyz"), "label": list("ABCD")}}, CHOICES),
        ({"question": "Q?", "options": dict(zip("ABCD", "wxyz", strict=True))}, CHOICES),
        ({"question": "Q?", **dict(zip("ABCD", "wxyz", strict=True))}, CHOICES),
    ],
)
def test_every_column_of_a_prompt_is_sent(write, entry, text):
    assert only_prompt(write, entry).messages == [user(text)]


def test_a_system_prompt_and_history_come_before_the_question(write):
    messages = only_prompt(write, {"system_prompt": "S", "history": [["Q1", "A1"]], "instruction": "Q2"}).messages
    assert [message["content"] for message in messages] == ["S", "Q1", "A1", "Q2"]


def test_columns_that_are_not_sent_are_named_once(write):
    path = write("a.csv", "id,question,Hint,empty,table,answer\n1,Q?,h,,,x\n2,R?,h,,t,y\n")
    assert workload("--prompts", path).notices == [
        "a.csv: left out of the prompts: 'hint', 'table'. To send such text, call it `context`."
    ]


@pytest.mark.parametrize("choices", [[{"message": {"content": "Hello"}}] * 2, ["Hello"], list(range(27))])
def test_choices_that_are_not_those_of_a_question_are_named_as_left_out(write, choices):
    prompts, [notice] = read_prompts(write("a.jsonl", json.dumps({"messages": [user("Hi")], "choices": choices})))
    assert prompts == [Prompt([user("Hi")])] and "left out of the prompts: 'choices'" in notice


@pytest.mark.parametrize("turns", [["One?", "Two?"], [{"content": "One?"}, {"content": "Two?"}]])
def test_later_turns_follow_the_replies_and_count_towards_the_rate(write, turns):
    assert only_prompt(write, {"question_id": 1, "turns": turns}) == Prompt([user("One?")], follow_ups=["Two?"])
    assert len(workload("--prompts", write("a.json", json.dumps({"turns": turns}))).arrivals(4, 10, "0")) == 20


def test_sharegpt_tool_turns_become_calls_with_their_results(write):
    tool = {"name": "tides", "parameters": {"type": "object"}}
    call = json.dumps({"name": "tides", "arguments": {"port": "Brest"}})
    turns = [("human", "When?"), ("function_call", call), ("observation", "noon"), ("gpt", "At noon.")]
    prompt = only_prompt(write, sharegpt(*turns, system="S", tools=json.dumps([tool])))
    function = {"name": "tides", "arguments": '{"port": "Brest"}'}
    assert prompt.tools == [{"type": "function", "function": tool}]
    assert prompt.messages == [
        {"role": "system", "content": "S"},
        user("When?"),
        {
            "role": "assistant",
            "content": "",
            "tool_calls": [{"id": "call00100", "type": "function", "function": function}],
        },
        {"role": "tool", "tool_call_id": "call00100", "content": "noon"},
    ]


@pytest.mark.parametrize(
    "turns",
    [
        [("function_call", '[{"name": "f"}, {"name": "g"}]'), ("observation", '["1", "2"]')],
        [("function_call", '{"name": "f"}'), ("function_call", '{"name": "g"}'), ("tool", "1"), ("tool", "2")],
    ],
)
def test_calls_made_at_once_each_get_their_own_result(write, turns):
    _, calling, *results = only_prompt(write, sharegpt(("human", "Go"), *turns)).messages
    names = {call["id"]: call["function"]["name"] for call in calling["tool_calls"]}
    assert [(names[result["tool_call_id"]], result["content"]) for result in results] == [("f", "1"), ("g", "2")]


def test_a_call_that_is_not_json_stays_text_and_so_does_its_result(write):
    prompt = only_prompt(write, sharegpt(("human", "Go"), ("function_call", "f(1)"), ("observation", "2")))
    assert prompt.messages == [user("Go"), {"role": "assistant", "content": "f(1)"}, user("2")]
