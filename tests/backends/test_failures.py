import email.utils
import json
import time

import pytest
from hypothesis import given
from hypothesis import strategies as st

from gateway.backends.failures import read_failure, scrub
from gateway.errors import (
    BackendError,
    ClientError,
    ContextCrowded,
    ContextExceeded,
    EngineError,
    MediaUnsupported,
    ModelUnavailable,
    Overloaded,
    Unfit,
)


def nested(message, **fields):
    return {"error": {"message": message, **fields}}


@pytest.mark.parametrize(
    ("status", "body", "kind", "our_status"),
    [
        (400, nested("temperature must be non-negative"), ClientError, 400),
        (400, {"object": "error", "message": "max_completion_tokens is too large: 5000."}, ContextExceeded, 400),
        (400, {"error": "Mediapipe execution failed: exceeds model max length"}, ContextExceeded, 400),
        (400, nested("At most 0 image(s) may be provided"), MediaUnsupported, 400),
        (400, nested('"auto" tool choice requires --enable-auto-tool-choice'), Unfit, 400),
        (400, nested("No target can take it", code="unsupported_input"), MediaUnsupported, 400),
        (400, "request too large", Unfit, 400),
        (422, {"detail": [{"msg": "Field required"}]}, ClientError, 400),
        (404, nested("The model `m` does not exist."), ModelUnavailable, 502),
        (404, {"detail": "Not Found"}, Unfit, 400),
        (412, 'backend "vllm" is not installed', BackendError, 502),
        (413, "<html>Request Entity Too Large</html>", Unfit, 413),
        (500, nested("image input is not supported - hint: provide the mmproj"), MediaUnsupported, 400),
        (500, nested("Failed to parse tools: Missing tool function"), ClientError, 400),
        (500, nested("Error: Jinja Exception: No user query found in messages."), ClientError, 400),
        (500, nested("input (1200 tokens) is too large to process."), ContextExceeded, 400),
        (500, nested("Context size has been exceeded."), ContextCrowded, 503),
        (500, "unable to load runner: out of memory", EngineError, 500),
        (502, "", BackendError, 502),
        (503, {"error": "NPU is in use and the queue is full"}, Overloaded, 503),
        (504, "", BackendError, 504),
        (200, {"error": "Failed to load qwen3:8b model!"}, EngineError, 500),
        (200, nested("Max length reached!", code=400), ContextExceeded, 400),
    ],
)
def test_who_is_to_blame(status, body, kind, our_status):
    error = read_failure(status, (body if isinstance(body, str) else json.dumps(body)).encode(), None, ())
    assert (type(error), error.status) == (kind, our_status)


@pytest.mark.parametrize(
    ("message", "scrubbed"),
    [
        ('1 validation error\n\n  File "/opt/sglang/http_server.py", line 1973, in chat\n  POST', "1 validation error"),
        ("Oops\nTraceback (most recent call last):\n  secret", "Oops"),
        ("/home/ann/models/qwen is not a multimodal model", "qwen is not a multimodal model"),
        ("cannot open 'file:///srv/media/a.png'", "cannot open 'a.png'"),
        (r"cannot read C:\Users\Ann Lee\.flm\model.q4nx", "cannot read model.q4nx"),
        ("Incorrect key sk-secret, token t0ken", "Incorrect key ***, token ***"),
        *(
            (same, same)
            for same in ("POST /v1/chat/completions", "see https://x.test/a/b", "org/model and/or </think>")
        ),
    ],
)
def test_messages_lose_folders_tracebacks_and_keys(message, scrubbed):
    assert scrub(message, ["sk-secret", "Bearer t0ken", ""]) == scrubbed


def test_retry_after_in_each_form(monkeypatch):
    monkeypatch.setattr(time, "time", lambda: 1_000_000)

    def seconds(header):
        return read_failure(429, b"", header, ()).retry_after_s

    assert [seconds(header) for header in ("7", "-1", "nan", "soon", "", None)] == [7, 0, None, None, None, None]
    assert seconds(email.utils.formatdate(1_000_090, usegmt=True)) == 90


values = st.recursive(
    st.none() | st.integers() | st.text(),
    lambda inner: st.lists(inner) | st.dictionaries(st.sampled_from(["error", "message", "code", "param"]), inner),
    max_leaves=6,
)


@given(st.integers(200, 599), values.map(lambda value: json.dumps(value).encode()) | st.binary())
def test_any_answer_becomes_an_error_in_openais_form(status, body):
    error = read_failure(status, body, None, ())
    assert 400 <= error.status < 600 and error.message
    assert error.param is None or isinstance(error.param, str)


def test_an_empty_failure_names_its_status_once():
    assert read_failure(502, b"", None, ()).message == "The backend answered 502."
