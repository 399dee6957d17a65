import json

import pytest

from gateway.errors import BackendError
from gateway.wire.chunks import decode_chat, is_error, read_error, skim


def encode(document):
    return json.dumps(document).encode()


@pytest.mark.parametrize("field", ["content", "refusal", "reasoning", "reasoning_content"])
def test_text_that_is_no_string_can_be_skimmed_but_not_decoded(field):
    parts = [{"type": "text", "text": "Hi"}]
    raw = encode({"choices": [{"delta": {field: parts}}]})
    assert getattr(skim(raw).choices[0].delta, field) == parts
    with pytest.raises(BackendError, match="not in OpenAI's format"):
        decode_chat(raw)


@pytest.mark.parametrize("decode", [skim, decode_chat])
@pytest.mark.parametrize(
    "raw", [b"", b"[]", b'{"choices": 1}', b'{"id": "\xff"}', b'{"id": ' + b"[" * 100_000], ids=len
)
def test_what_is_no_reply_is_the_backends_error(decode, raw):
    with pytest.raises(BackendError, match="not in OpenAI's format"):
        decode(raw)


@pytest.mark.parametrize(("details", "count"), [({"reasoning_tokens": 3}, 3), ({}, None), (None, None), ([], None)])
def test_no_shape_of_the_output_details_fails_a_reply(details, count):
    assert skim(encode({"usage": {"completion_tokens_details": details}})).usage.reasoning_tokens == count


@pytest.mark.parametrize(
    ("document", "message", "identifier"),
    [
        ({"error": {"message": "No", "code": "bad_key", "type": "auth"}}, "No", "bad_key"),
        ({"object": "error", "message": "No", "code": 400, "type": "BadRequest"}, "No", "BadRequest"),
        ({"error": "No", "code": "the prompt's own words"}, "No", None),
        ({"error": {"code": 500}}, '{"error": {"code": 500}}', None),
    ],
)
def test_each_engines_error_is_read(document, message, identifier):
    assert is_error(encode(document))
    error = read_error(encode(document))
    assert (error.message, error.identifier) == (message, identifier)


@pytest.mark.parametrize("raw", [b'{"error": null}', b'{"text": "error"}', b'["error"]', b'"error" <html>'])
def test_the_word_alone_is_no_error(raw):
    assert not is_error(raw)
