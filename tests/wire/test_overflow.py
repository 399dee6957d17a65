import json

import pytest

from gateway.backends.failures import classify, read_failure
from gateway.errors import ContextExceeded
from gateway.wire.overflow import read_overflow

LIMIT = "This model's maximum context length is 8 tokens."


@pytest.mark.parametrize(
    ("message", "sizes"),
    [
        (
            f"{LIMIT} You requested 6 output tokens and your prompt contains at least 3 input tokens",
            (8, 3, False),
        ),
        (f"{LIMIT} However, you requested 11 tokens (5 in the messages, 6 in the completion).", (8, 5, True)),
        (f"{LIMIT} However, your messages resulted in 9 tokens.", (8, 9, True)),
        (f"{LIMIT} The prompt has 5 tokens, and 6 more are asked for.", (8, 5, True)),
        ("Input length (9 tokens) exceeds the maximum allowed length (8 tokens).", (8, 9, True)),
        (
            "Requested token count exceeds the model's maximum context length of 8 tokens. You requested a total of 11 "
            "tokens: 5 tokens from the input messages and 6 tokens for the completion.",
            (8, 5, True),
        ),
        ("request (9 tokens) exceeds the available context size (8 tokens), try increasing it", (8, 9, True)),
        ("prompt is too long: 9 tokens > 8 maximum", (8, 9, True)),
        ("input length and `max_tokens` exceed context limit: 5 + 6 > 8, decrease input length", (8, 5, True)),
        ("max_tokens=9 cannot be greater than max_model_len=8.", (8, None, False)),
        ("Input is too long for requested model.", (None, None, False)),
    ],
)
def test_each_engines_words_are_an_overflow_with_these_sizes(message, sizes):
    assert isinstance(classify(400, message), ContextExceeded)
    assert read_overflow(message) == sizes


@pytest.mark.parametrize("status", [400, 200])
@pytest.mark.parametrize(
    "message",
    [
        "The number of tokens to keep from the initial prompt is greater than the context length.",  # LM Studio
        "Cannot truncate prompt with n_keep (9) >= n_ctx (8)",  # LM Studio
        "Input validation error: `inputs` tokens + `max_new_tokens` must be <= 8.",  # Text Generation Inference
        "The sum of prompt length (9.0), query length (0) should not exceed max_num_tokens (8)",  # TensorRT-LLM
    ],
)
def test_an_overflow_is_known_by_its_words_alone_inside_a_stream_too(message, status):
    document = json.dumps({"error": message}).encode()
    assert isinstance(read_failure(status, document, retry_after=None, secrets=()), ContextExceeded)
