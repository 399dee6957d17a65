"""Finds out by a few short calls what a build's engine can do. No engine's kind is trusted to tell."""

import contextlib
import math
from typing import Any, Literal

from msgspec import Struct

from loadtests.client.bad_replies import ErrorReply
from loadtests.quality.calls import Complete, Completion
from loadtests.quality.fidelity.replies import Token, read_reply
from loadtests.workload.messages import Message, user_message

# With `placeholders` the tokens are real and their figures are not. With `chosen` there are no alternatives.
Logprobs = Literal["none", "placeholders", "chosen", "alternatives"]

ALTERNATIVES = 10

_QUESTION = "Describe the sea."
_OPENING = "It is one of"  # Each of these words is one token in any vocabulary, and a space is sure to follow.
_TRIAL_TOKENS = 8
_ROUNDING = 1.01  # Probabilities may add up to this.

# Tokenizers differ most in how they cut texts like these.
_SAMPLES = (
    "Invoice 20481937 of 1987-03-14 comes to 1234567.89 exactly",
    "def f(xs):\n        return [x**2 for x in xs if x is not None]",
    "Unquestionably, the photosynthesising chrysanthemums overwintered",
    "今天的天气很好，我们一起去图书馆看书吧",  # noqa: RUF001
    "Вчера вечером мы долго гуляли по набережной",
    "आज मौसम बहुत सुहावना है",
)


class Traits(Struct, kw_only=True):
    logprobs: Logprobs
    continues: bool  # It writes on from a reply that the request begins.
    echoes: bool  # It then repeats that beginning, as llama-server does.
    sample_tokens: list[int]  # These are the sizes of the sample texts. An engine that reports no usage has none.

    def cuts_text_unlike(self, other: "Traits") -> bool:
        """One odd count can be a flaw in an engine's copy of a tokenizer, which the comparison should go on to show."""
        counts = zip(self.sample_tokens, other.sample_tokens, strict=False)
        return sum(ours != theirs for ours, theirs in counts) > 1


def logprob_fields(logprobs: Logprobs) -> dict[str, Any]:
    if logprobs == "none":
        return {}
    return {"logprobs": True, "top_logprobs": ALTERNATIVES if logprobs == "alternatives" else None}


def continuation_fields(messages: list[Message], beginning: str) -> dict[str, Any]:
    """vLLM and SGLang need the two switches. llama-server and Ollama continue any last message of the assistant's."""
    return {
        "messages": [*messages, {"role": "assistant", "content": beginning}],
        "continue_final_message": True,
        "add_generation_prompt": False,
    }


async def find_traits(complete: Complete, settings: dict[str, Any]) -> Traits:
    """`settings` name the model. Raises BadReply if it cannot answer a plain call."""
    messages = [user_message(_QUESTION)]

    async def ask(**fields: Any) -> Completion:
        return await complete(settings | {"messages": messages, "max_tokens": 1} | fields)

    async def ask_if_taken(**fields: Any) -> Completion | None:
        """The answer is stored for good, so only an error that repeats counts as a refusal."""
        for _ in range(2):
            with contextlib.suppress(ErrorReply):
                return await ask(**fields)
        return None

    # The template's own tokens drop out of the difference between two counts.
    plain_tokens = (await ask()).prompt_tokens
    sample_tokens = []
    for sample in _SAMPLES if plain_tokens else ():
        longer = await ask(messages=[user_message(f"{_QUESTION} {sample}")])
        sample_tokens.append(_added_tokens(longer, plain_tokens))

    listing = await ask_if_taken(max_tokens=_TRIAL_TOKENS, **logprob_fields("alternatives"))
    listing = listing or await ask_if_taken(max_tokens=_TRIAL_TOKENS, **logprob_fields("chosen"))

    continued = await ask_if_taken(**continuation_fields(messages, _OPENING))
    return Traits(
        logprobs=_kind_of_logprobs(read_reply(listing).tokens if listing else []),
        continues=continued is not None and _writes_on(continued, plain_tokens),
        echoes=continued is not None and (continued.message.content or "").startswith(_OPENING),
        sample_tokens=sample_tokens,
    )


def _added_tokens(completion: Completion, plain_tokens: int | None) -> int:
    return (completion.prompt_tokens or 0) - (plain_tokens or 0)


def _writes_on(continued: Completion, plain_tokens: int | None) -> bool:
    """An engine that closes the turn and opens another counts more tokens. One that trims its reply loses the space."""
    is_left_open = _added_tokens(continued, plain_tokens) == len(_OPENING.split())
    return is_left_open and not read_reply(continued, echoed=_OPENING).text[:1].isalnum()


def _kind_of_logprobs(tokens: list[Token]) -> Logprobs:
    if not tokens:
        return "none"
    chosen = [token.logprob for token in tokens if token.logprob is not None]
    if len(set(chosen)) < 2 or max(chosen) > math.log(_ROUNDING):
        return "placeholders"
    listed = [list(token.alternatives.values()) for token in tokens if token.alternatives]
    return "alternatives" if listed and all(map(_are_one_distribution, listed)) else "chosen"


def _are_one_distribution(logprobs: list[float]) -> bool:
    return len(set(logprobs)) > 1 and sum(math.exp(min(logprob, 1)) for logprob in logprobs) <= _ROUNDING
