import pytest

from gateway.errors import ClientError
from gateway.wire.defaults import merge_fields
from gateway.wire.request import decode_object, parse_request


def chat(**fields):
    return parse_request(
        "chat/completions", {"model": "m", "messages": [{"role": "user", "content": "Hi"}], **fields}, 0
    )


def thinking(on):
    return {"chat_template_kwargs": {"enable_thinking": on}}


@pytest.mark.parametrize(
    ("fields", "on"),
    [
        ({}, None),
        ({"enable_thinking": False}, False),
        ({"reasoning_effort": "none"}, False),
        ({"reasoning_effort": "low"}, True),
        ({"reasoning_effort": "low", "enable_thinking": False}, False),
        ({"enable_thinking": False, **thinking(True)}, True),
    ],
)
def test_each_spelling_of_the_thinking_switch_becomes_one_in_requests_and_defaults(fields, on):
    for body in (chat(**fields).body, merge_fields(fields, chat().body)):
        assert body.get("chat_template_kwargs", {}).get("enable_thinking") is on


@pytest.mark.parametrize(
    ("defaults", "fields", "merged"),
    [
        ({"top_k": 20, "top_p": 0.8}, {"top_k": 0, "top_p": None}, {"top_k": 0, "top_p": 0.8}),
        ({"max_tokens": 9}, {"max_completion_tokens": 3}, {"max_completion_tokens": 3}),
        (
            thinking(False),
            {"chat_template_kwargs": {"a": 1}},
            {"chat_template_kwargs": {"a": 1, "enable_thinking": False}},
        ),
        (thinking(False), {"enable_thinking": True}, {"enable_thinking": True, **thinking(True)}),
        ({"enable_thinking": False}, thinking(True), thinking(True)),
        ({"reasoning_effort": "none"}, thinking(True), thinking(True)),
        ({"reasoning_effort": "high"}, thinking(True), {"reasoning_effort": "high", **thinking(True)}),
    ],
)
def test_fields_win_over_defaults(defaults, fields, merged):
    assert merge_fields(defaults, fields) == merged


def test_reasoning_in_history_gets_both_names():
    [message] = chat(messages=[{"role": "assistant", "reasoning_content": "Hm"}]).body["messages"]
    assert message["reasoning"] == message["reasoning_content"] == "Hm"


def test_text_and_media_are_found_in_parts():
    parts = [{"type": "text", "text": "Look"}, {"type": "video_url"}, {"type": "image_url"}, {"type": "unheard_of"}]
    request = chat(messages=[{"role": "user", "content": parts}])
    assert (request.text, request.media) == ("Look", ["video", "image"])


@pytest.mark.parametrize(
    "fields",
    [
        {"model": None},
        {"messages": []},
        {"messages": [{"content": "no role"}]},
        {"messages": [{"role": "user", "content": ["bare"]}]},
        {"stream": "yes"},
        {"max_tokens": -3},
        {"max_tokens": -1e30},
        {"n": 1.5},
        {"chat_template_kwargs": []},
        {"enable_thinking": "no"},
    ],
    ids=str,
)
def test_a_bad_field_is_named(fields):
    with pytest.raises(ClientError) as raised:
        chat(**fields)
    assert [raised.value.param] == list(fields)


@pytest.mark.parametrize("raw", [b"", b"[]", b'{"a": "\xff"}', b"[" * 100_000], ids=["empty", "list", "bytes", "deep"])
def test_a_body_that_is_no_json_object_is_refused(raw):
    with pytest.raises(ClientError, match="JSON"):
        decode_object(raw)


def test_a_byte_order_mark_is_passed_over():
    assert decode_object(b"\xef\xbb\xbf{}") == {}
