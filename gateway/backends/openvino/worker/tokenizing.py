"""Answers /tokenize, for any kind of checkpoint."""

from collections.abc import Callable
from functools import partial
from typing import Protocol

import msgspec

from gateway.backends.openvino.messages import TokenizeJob
from gateway.backends.openvino.worker.model.template import ChatTemplate
from gateway.errors import Unfit

_MAX_CHARS = 2**22  # The worker does nothing else meanwhile.


class Encode(Protocol):
    def __call__(self, text: str, *, add_special_tokens: bool) -> list[int]: ...


def tokenize(job: TokenizeJob, encode: Encode, context: int, template: ChatTemplate | None = None) -> bytes:
    if isinstance(job.prompt, str):
        text = job.prompt
    elif template:
        text = template.render(job.prompt, job.fields)
    else:
        raise Unfit("This checkpoint has no chat template: send a `prompt`.", param="messages")
    if len(text) > _MAX_CHARS:
        raise Unfit(f"The engine tokenizes at most {_MAX_CHARS} characters.")

    encode_as_asked = partial(encode, add_special_tokens=job.add_special_tokens)
    tokens = encode_as_asked(text)
    if len(tokens) >= context and is_cut(text, len(tokens), encode_as_asked):
        raise Unfit(f"The text has {len(tokens)} tokens or more, which is where this checkpoint's tokenizer stops.")
    return msgspec.json.encode({"tokens": tokens, "max_model_len": context})


def is_cut(text: str, tokens: int, encode: Callable[[str], list[int]]) -> bool:
    """Whether the tokenizer stopped at a limit of its own, as that of a GGUF file does. More text then adds nothing."""
    return len(encode(f"{text} and then some")) == tokens
