"""Reading traces, from small files in the publishers' formats."""

import json
import re

import pytest

from benchmarks.traces.folder import read_trace
from gateway.stored.text import UnreadableFile
from gateway.stored.traces.rows import TraceRow


def write_session(folder, number, *requests):
    session = {"block_size": 64, "tool_tokens": 60, "system_tokens": 10, "requests": requests}
    (folder / f"trace_{number:04}.json").write_text(json.dumps(session))


def turn(prompt, hashes, think_time=0.0):
    return {"type": "n", "in": prompt, "out": 5, "hash_ids": hashes, "think_time": think_time}


def test_sessions_are_found_in_a_clone_and_those_that_cannot_be_replayed_are_left_out(tmp_path):
    folder = tmp_path / "clone" / "traces"
    folder.mkdir(parents=True)
    write_session(folder, 1, turn(130, [1, 2]), {"type": "subagent", "requests": []})
    write_session(folder, 2, turn(130, [1, 2]), turn(200, [1, 2, 3], 3.0), turn(128_001, [1]), turn(70, [1]))
    write_session(folder, 3, turn(60_001, [1]))
    assert read_trace(tmp_path, "agents") == [
        TraceRow(130, 5, back=0, shared=70, session=2),
        TraceRow(200, 5, back=1, shared=128, session=2, think_s=3),
    ]


def test_a_mooncake_row_points_to_the_latest_row_with_its_longest_prefix(tmp_path):
    prompts = [[0, 1], [0, 1, 2], [0, 3], [0, 1, 4], [0, 1, 2]]
    lines = [
        json.dumps({"timestamp": n, "input_length": 512 * len(ids) - 12, "output_length": 9, "hash_ids": ids})
        for n, ids in enumerate(prompts)
    ]
    (tmp_path / "conversation_trace.jsonl").write_text("\n".join(lines) + "\n\n")
    rows = read_trace(tmp_path, "mooncake")
    assert [(row.back, row.shared) for row in rows] == [(0, 0), (1, 1024), (1, 512), (2, 1024), (3, 1524)]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("azure-code.csv", "at_ms,prompt,output,back,shared\r\n0,400,10,0,0\r\n\r\n1052,30,8,0,0\r\n"),
        (
            "AzureLLMInferenceTrace_code.csv",
            "TIMESTAMP,ContextTokens,GeneratedTokens\r\n"
            "2023-11-16 10:00:59.9000000,400,10\r\n2023-11-16 10:01:00.9520000,30,8",
        ),
    ],
)
def test_an_original_and_its_excerpt_give_the_same_rows(tmp_path, name, text, encoding):
    (tmp_path / name).write_bytes(text.encode(encoding))
    assert read_trace(tmp_path, "azure-code") == [TraceRow(400, 10), TraceRow(30, 8, at_ms=1052)]


@pytest.mark.parametrize(
    ("name", "text", "cause"),
    [
        ("other.csv", "", "neither mooncake.csv nor conversation_trace.jsonl"),
        ("mooncake.csv", "at_ms,prompt,output\n", "has no rows"),
        ("mooncake.csv", "prompt,output\n1,1\n", "has no rows"),
        ("mooncake.csv", "at_ms,prompt,output\n0,1,1\n5,many,1\n", "line 3: `prompt` is 'many'"),
        ("mooncake.csv", "at_ms,prompt,output,back\n0,1,1,1\n", "line 2: `back` points before"),
        ("conversation_trace.jsonl", '{"timestamp": 0, "input_length": 1}', "missing required field `output_length`"),
        ("conversation_trace.jsonl", "<html>", "has no rows"),
        ("mooncake.csv", "session,prompt,output\n1,1,1\n", "does not fit the trace `mooncake`"),
    ],
)
def test_a_bad_trace_is_refused_with_its_cause(tmp_path, name, text, cause):
    (tmp_path / name).write_text(text)
    with pytest.raises(UnreadableFile, match=re.escape(cause)):
        read_trace(tmp_path, "mooncake")
