"""Renders and counts a job's prompts, and refuses those that the model cannot take."""

import re
from collections import Counter
from dataclasses import dataclass

from gateway.backends.openvino.messages import GenerationJob
from gateway.backends.openvino.request.conversation import media_tag
from gateway.backends.openvino.request.fields import PromptSource
from gateway.backends.openvino.worker.model.loaded_model import LoadedModel
from gateway.backends.openvino.worker.model.template import THINK_CLOSE, THINK_OPEN
from gateway.errors import ClientError, ContextExceeded, Unfit

# Each pair of frames follows a stamp like "<12.5 seconds>". A frame's share of it is at most this many tokens.
_TIMESTAMP_TOKENS = 10
_MEDIA_TAG = re.compile(r"<ov_genai_(?:image|video)_[0-9]+>")


@dataclass
class EncodedPrompt:
    text: str  # A vision model is given the text.
    ids: list[int]  # A text model is given the ids.
    tokens: int | None  # A prompt with media has None until the pipeline has counted it.
    max_tokens: int  # The value of `tokens` never exceeds this bound.
    thinking: bool  # The prompt ends inside a think block.
    may_think: bool  # The model may open a think block itself.

    def note_counted(self, tokens: int) -> None:
        self.tokens = tokens


def encode_prompts(job: GenerationJob, model: LoadedModel) -> list[EncodedPrompt]:
    if job.messages is None:
        return [_encode(source, job, model) for source in job.fields.prompts]
    return [_encode(model.template.render(job.messages, job.fields), job, model)]


def context_exceeded(job: GenerationJob, context: int, prompt_length: str) -> ContextExceeded:
    """`prompt_length` completes "The prompt has ..."."""
    message = f"This model's maximum context length is {context} tokens. The prompt has {prompt_length}"
    if job.fields.reserved_tokens > 1:
        message += f", and {job.fields.reserved_tokens} more are asked for"
    return ContextExceeded(f"{message}.", param=job.prompt_param)


def _encode(source: PromptSource, job: GenerationJob, model: LoadedModel) -> EncodedPrompt:
    if isinstance(source, str):
        text = source
        ids = _tokenize(source, job, model)
    else:
        _require_usable_ids(source, model)
        text = model.vocabulary.decode(source) if job.fields.echo else ""
        ids = source

    media = job.images + job.videos
    if not ids and not media:
        raise ClientError("The prompt has no tokens.", param="prompt")
    min_tokens = len(ids) + sum(item.min_tokens for item in media)
    if min_tokens + job.fields.reserved_tokens > model.context:
        # A tokenizer may stop counting at the context length.
        is_exact = not media and min_tokens != model.context
        raise context_exceeded(job, model.context, str(min_tokens) if is_exact else f"at least {min_tokens}")

    if job.is_chat and model.vision:
        text = text.removeprefix(model.vocabulary.bos_text)  # The pipeline tokenises the text again, and adds its own.
    can_think = job.is_chat and model.template.thinks
    ending = text.rstrip()
    return EncodedPrompt(
        text=text,
        ids=ids,
        tokens=None if media else len(ids),
        max_tokens=min_tokens + sum(video.frames for video in job.videos) * _TIMESTAMP_TOKENS,
        thinking=can_think and ending.endswith(THINK_OPEN),
        may_think=can_think and not ending.endswith(THINK_CLOSE),
    )


def _tokenize(text: str, job: GenerationJob, model: LoadedModel) -> list[int]:
    """The ids of the text alone, without those of its media."""
    if len(text) > model.context * model.vocabulary.longest_token_bytes:  # This spares tokenising megabytes.
        raise context_exceeded(job, model.context, f"more than {model.context}")
    if model.vision:
        _refuse_stray_tags(text, job, model)
    if job.images or job.videos:
        text = _MEDIA_TAG.sub("", text)
    return model.vocabulary.encode(text, add_special_tokens=not job.is_chat)


def _require_usable_ids(ids: list[int], model: LoadedModel) -> None:
    if model.vision:
        raise Unfit("A vision checkpoint takes its prompt as text, not as token ids.", param="prompt")
    if not model.vocabulary.has_all(ids):
        raise ClientError("`prompt` holds a token id that is not in the vocabulary.", param="prompt")


def _refuse_stray_tags(text: str, job: GenerationJob, model: LoadedModel) -> None:
    """The pipeline puts media wherever the rendered prompt has a tag, and has no way to escape one."""
    expected = [media_tag("image", index) for index in range(len(job.images))]
    expected += [media_tag("video", index) for index in range(len(job.videos))]
    stray = list(Counter(_MEDIA_TAG.findall(text)) - Counter(expected))
    stray += [placeholder for placeholder in model.media_placeholders if placeholder in text]
    if stray:
        raise Unfit(
            f"The text holds `{stray[0][:40]}`, which the engine reserves for the place of an image or a video.",
            param=job.prompt_param,
        )
