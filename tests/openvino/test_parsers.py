import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from gateway.backends.openvino.request.fields import FunctionDefinition
from gateway.backends.openvino.worker.output.arguments import convert, parameter_types
from gateway.backends.openvino.worker.output.parser import ReplyParser
from gateway.backends.openvino.worker.output.text import Detokenizer

SCHEMA = {
    "properties": {
        "text": {"type": "string"},
        "count": {"type": "integer"},
        "ratio": {"type": "number"},
        "on": {"type": "boolean"},
        "maybe": {"anyOf": [{"type": "string"}, {"type": "null"}]},
        "code": {"enum": ["1", "2"]},
        "place": {"$ref": "#/$defs/place"},
        "loop": {"$ref": "#/$defs/loop"},
    },
    "$defs": {"place": {"type": "object"}, "loop": {"anyOf": [{"$ref": "#/$defs/loop"}]}},
}


def parse(pieces, thinking=False, may_think=False, tools=True, single_call=False):
    functions = [FunctionDefinition("f", SCHEMA)] if tools else []
    parser = ReplyParser(thinking=thinking, may_think=may_think, functions=functions, single_call=single_call)
    deltas = [parser.feed(piece) for piece in pieces] + [parser.feed("", last=True)]
    calls = []
    for call in (call for delta in deltas for call in delta.get("tool_calls", [])):
        if "id" in call:
            calls.append([call["function"]["name"], ""])
        calls[call["index"]][1] += call["function"]["arguments"]
    reasoning, content = ("".join(delta.get(key, "") for delta in deltas) for key in ("reasoning_content", "content"))
    return reasoning, content, calls


def xml(name="f", **values):
    parameters = "".join(f"<parameter={key}>\n{value}\n</parameter>\n" for key, value in values.items())
    return f"<tool_call>\n<function={name}>\n{parameters}</function>\n</tool_call>"


@pytest.mark.parametrize(
    ("text", "options", "expected"),
    [
        ("plan\n</think>\n\nanswer", {"thinking": True}, ("plan", "answer", [])),
        ("cut short</thi", {"thinking": True}, ("cut short</thi", "", [])),
        ("<think>\nplan</think>answer", {"may_think": True}, ("plan", "answer", [])),
        (" no <think> here", {"may_think": True}, ("", " no <think> here", [])),
        ("a</think>b", {}, ("", "a</think>b", [])),
        (xml(), {"tools": False}, ("", xml(), [])),
        (f"{xml()}</think>ok", {"thinking": True}, (xml(), "ok", [])),
        (f"Sure.\n\n{xml(count=3)}\n{xml('g')}", {}, ("", "Sure.", [["f", '{"count": 3}'], ["g", "{}"]])),
        (xml() + xml(), {"single_call": True}, ("", "", [["f", "{}"]])),
        (xml(text=' "a"\n<b> '), {}, ("", "", [["f", r'{"text": " \"a\"\n<b> "}']])),
        (xml(text=""), {}, ("", "", [["f", '{"text": ""}']])),
        (xml(text="a", count=1).replace("\n</parameter>", ""), {}, ("", "", [["f", '{"text": "a", "count": 1}']])),
        (
            r'<tool_call>{"name": "f", "arguments": {"a": {"b": "}\"</tool_call>\\"}}}</tool_call>',
            {},
            ("", "", [["f", r'{"a": {"b": "}\"</tool_call>\\"}}']]),
        ),
        ('<tool_call>\n{"arguments": {"a": 1}, "name": "f"}\n</tool_call>', {}, ("", "", [["f", '{"a": 1}']])),
        (r'<tool_call>{"name": "f", "arguments": "{\"a\": 1}"}</tool_call>', {}, ("", "", [["f", '{"a": 1}']])),
        ('<tool_call>{"name": "f"}', {}, ("", "", [["f", "{}"]])),
        ("a\n<tool_call>oops {x}</tool_call> b", {}, ("", "a\n<tool_call>oops {x}</tool_call> b", [])),
    ],
)
def test_replies_split_the_same_whole_and_by_character(text, options, expected):
    assert parse([text], **options) == expected
    assert parse(text, **options) == expected


FRAGMENTS = [
    *("<think>", "</think>", "<tool_call>", "</tool_call>", "<function=f>", "</function>", "<parameter=text>"),
    *("<parameter=count>", "</parameter>", '{"name": "f", "arguments": ', "{", "}", '"', "\\", "\n", " ", "7", "<"),
]


@given(st.lists(st.sampled_from(FRAGMENTS), max_size=16), st.booleans())
def test_how_any_text_is_divided_never_matters(fragments, thinking):
    text, options = "".join(fragments), {"thinking": thinking, "may_think": True}
    assert parse([text], **options) == parse(fragments, **options) == parse(text, **options)


@given(st.text().filter(lambda text: "<" not in text), st.integers())
def test_xml_values_survive(text, count):
    ((_, arguments),) = parse(xml(text=text, count=count))[2]
    assert json.loads(arguments) == {"text": text, "count": count}


def test_a_long_string_argument_streams_before_it_ends():
    parser = ReplyParser(
        thinking=False, may_think=False, functions=[FunctionDefinition("f", SCHEMA)], single_call=False
    )
    (call,) = parser.feed("<tool_call>\n<function=f>\n<parameter=text>\nfirst words")["tool_calls"]
    assert call["function"] == {"name": "f", "arguments": '{"text": "first words'}


@pytest.mark.parametrize(
    ("name", "text", "expected"),
    [
        ("count", " 3 ", 3),
        ("count", "3.0", 3),
        ("count", "three", "three"),
        ("count", "true", "true"),
        ("ratio", "2", 2),
        ("ratio", "NaN", "NaN"),
        ("on", "True", True),
        ("on", "FALSE", False),
        ("maybe", "None", None),
        ("maybe", "12", "12"),
        ("code", "1", "1"),
        ("place", "{'a': True}", {"a": True}),
        ("loop", "x", "x"),
        ("unlisted", "[1]", [1]),
    ],
)
def test_values_take_the_schemas_type_or_stay_text(name, text, expected):
    value = convert(text, parameter_types(SCHEMA, name))
    assert (value, type(value)) == (expected, type(expected))


@given(st.lists(st.binary(min_size=1, max_size=3) | st.sampled_from([b"\xf0\x9f", b"\x98", b"\x80", b"\xe4\xb8"])))
def test_detokenising_piece_by_piece_equals_decoding_the_whole(tokens):
    def decode(ids):
        return b"".join(tokens[index] for index in ids).decode(errors="replace")

    detokenizer = Detokenizer(decode)
    ids = range(len(tokens))
    assert "".join(map(detokenizer.add, ids)) + detokenizer.flush() == decode(ids)
