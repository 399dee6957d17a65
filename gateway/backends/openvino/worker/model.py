"""A loaded checkpoint's side of a job: its prompts, and the generation settings for each choice."""

import json
import random
import re
from collections import Counter
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np
import openvino as ov
import openvino_genai as genai

from gateway.backends.openvino.checkpoints.checkpoint import Checkpoint, read_json
from gateway.backends.openvino.messages import PixelBudget, Pixels, WorkerJob
from gateway.backends.openvino.request.conversation import media_tag
from gateway.backends.openvino.request.grammar import Grammar
from gateway.backends.openvino.worker.output.parser import THINK_CLOSE, THINK_OPEN
from gateway.backends.openvino.worker.template import ChatTemplate
from gateway.errors import ClientError, ContextExceeded, Unfit

_UNLIMITED = 2**64 - 1
_TIMESTAMP_TOKENS = 10  # a frame's share, at most, of the "<12.5 seconds>" before each pair
_MEDIA_TAG = re.compile(r"<ov_genai_(?:image|video)_[0-9]+>")
_PLACEHOLDER_KEYS = ("image_token_id", "video_token_id", "image_token_index", "video_token_index")


@dataclass
class EncodedPrompt:
    text: str
    ids: list[int]
    tokens: int | None  # with media, only the pipeline can count them
    most_tokens: int
    thinking: bool  # it ends inside a think block


class LoadedModel:
    def __init__(self, checkpoint: Checkpoint, context: int, tokenizer: Any, defaults: Any) -> None:
        """`defaults` returns a fresh copy of the checkpoint's generation config."""
        self.vision, self.context = checkpoint.vision, context
        self._checkpoint, self._tokenizer, self._defaults = checkpoint, tokenizer, defaults
        self._bos = tokenizer.get_bos_token()
        special = {"bos_token": self._bos, "eos_token": tokenizer.get_eos_token()}
        self.template = ChatTemplate(tokenizer.get_original_chat_template(), special)
        vocabulary = tokenizer.get_vocab()
        self.token_bytes: dict[int, bytes] = {token: piece for piece, token in vocabulary.items()}
        placeholders = (checkpoint.config.get(key) for key in _PLACEHOLDER_KEYS)
        self._placeholders = [self.token_bytes[token].decode() for token in placeholders if token in self.token_bytes]
        self._longest_token = max(map(len, vocabulary), default=256)
        self._anchor = self._encode("a", special=False)
        self._anchor_length = len(tokenizer.decode(self._anchor))
        self.decode = lru_cache(maxsize=2**16)(self._decode)

    def _decode(self, ids: tuple[int, ...], skip_special: bool) -> str:
        """The text of tokens that follow other text. Alone, some tokenizers would drop a leading space."""
        return str(
            self._tokenizer.decode([*self._anchor, *ids], skip_special_tokens=skip_special)[self._anchor_length :]
        )

    def _encode(self, text: str, special: bool) -> list[int]:
        ids: list[int] = self._tokenizer.encode(text, add_special_tokens=special).input_ids.data[0].tolist()
        return ids

    def pixel_budgets(self) -> tuple[PixelBudget | None, PixelBudget | None]:
        """For images and for videos, where the checkpoint states them as Qwen's do."""
        image = self._pixel_budget("preprocessor_config.json")
        return image, self._pixel_budget("video_preprocessor_config.json") or image

    def _pixel_budget(self, name: str) -> PixelBudget | None:
        assert self._checkpoint.path
        file = self._checkpoint.path / name
        settings = read_json(file) if self.vision and file.exists() else {}
        if "merge_size" not in settings:
            return None
        size = settings.get("size") or {}  # despite their names, its "edges" are pixel counts
        least = settings.get("min_pixels") or size.get("shortest_edge", 1)
        most = settings.get("max_pixels") or size.get("longest_edge", 2**24)
        return PixelBudget(settings["patch_size"] * settings["merge_size"], least, most)

    def prompts(self, job: WorkerJob) -> list[EncodedPrompt]:
        if job.messages is None:
            return [self._prompt(source, job) for source in job.fields.prompt]
        return [self._prompt(self.template.render(job.messages, job.fields), job)]

    def _prompt(self, source: str | list[int], job: WorkerJob) -> EncodedPrompt:
        chat = job.messages is not None
        media = job.images + job.videos
        if isinstance(source, str):
            if len(source) > self.context * self._longest_token:  # spares tokenising megabytes
                raise self.too_long(job, f"more than {self.context}")
            if self.vision:
                self._refuse_stray_tags(source, job)
            text, ids = source, self._encode(_MEDIA_TAG.sub("", source) if media else source, special=not chat)
        elif self.vision:
            raise Unfit("A vision checkpoint takes its prompt as text, not as token ids.", param="prompt")
        elif any(token not in self.token_bytes for token in source):
            raise ClientError("`prompt` holds a token id that is not in the vocabulary.", param="prompt")
        else:
            text, ids = self._tokenizer.decode(source) if job.fields.echo else "", source
        if not ids and not media:
            raise ClientError("The prompt has no tokens.", param="prompt")
        least_tokens = len(ids) + sum(item.tokens for item in media)
        if least_tokens + _reserved(job) > self.context:
            exact = not media and least_tokens != self.context  # a tokenizer may have stopped counting there
            raise self.too_long(job, str(least_tokens) if exact else f"at least {least_tokens}")
        thinking = chat and self.template.thinks and text.rstrip().endswith(THINK_OPEN)
        if chat and self.vision and self._bos:
            text = text.removeprefix(self._bos)  # the pipeline tokenises the text again, and adds its own
        timestamps = sum(video.shape[0] for video in job.videos) * _TIMESTAMP_TOKENS
        return EncodedPrompt(text, ids, None if media else len(ids), least_tokens + timestamps, thinking)

    def _refuse_stray_tags(self, prompt: str, job: WorkerJob) -> None:
        """The pipeline puts media wherever the rendered prompt has a tag, and has no way to escape one."""
        ours = [media_tag("image", index) for index in range(len(job.images))]
        ours += [media_tag("video", index) for index in range(len(job.videos))]
        stray = [*Counter(_MEDIA_TAG.findall(prompt)) - Counter(ours)]
        stray += [placeholder for placeholder in self._placeholders if placeholder in prompt]
        if stray:
            raise Unfit(
                f"The text holds `{stray[0][:40]}`, which the engine reserves for the place of an image or a video.",
                param="prompt" if job.messages is None else "messages",
            )

    def too_long(self, job: WorkerJob, prompt_tokens: str) -> ContextExceeded:
        asked = f", and {_reserved(job)} more are asked for" if _reserved(job) > 1 else ""
        return ContextExceeded(
            f"This model's maximum context length is {self.context} tokens. The prompt has {prompt_tokens}{asked}.",
            param="prompt" if job.messages is None else "messages",
        )

    def generation_config(self, job: WorkerJob, prompt: EncodedPrompt, index: int) -> Any:
        fields, config = job.fields, self._defaults()
        config.apply_chat_template, config.num_beams, config.num_return_sequences = False, 1, 1
        # `max_length` refuses a long prompt, media included, but bounds the output only without `max_new_tokens`.
        config.max_length = self.context - _reserved(job) + 1 if fields.max_tokens else self.context
        config.max_new_tokens = fields.max_tokens or _UNLIMITED
        config.min_new_tokens, config.ignore_eos = fields.min_tokens, fields.ignore_eos
        if any(token not in self.token_bytes for token in fields.stop_token_ids):
            raise ClientError("`stop_token_ids` holds an id that is not in the vocabulary.", param="stop_token_ids")
        # Some checkpoints name the end of a turn only in their tokenizer.
        config.stop_token_ids |= {*fields.stop_token_ids, self._tokenizer.get_eos_token_id()} - {-1}
        config.logprobs = int(fields.logprobs)
        for name in ("temperature", "top_p", "min_p", "presence_penalty", "frequency_penalty", "repetition_penalty"):
            if (value := getattr(fields, name)) is not None:
                setattr(config, name, value)
        if fields.top_k is not None:
            config.top_k = fields.top_k if fields.top_k > 0 else _UNLIMITED
        asks_sampling = fields.n > 1 or {fields.temperature, fields.top_p, fields.top_k, fields.min_p} != {None}
        config.do_sample = (config.do_sample or asks_sampling) and min(config.temperature, config.top_p) > 1e-4
        config.rng_seed = random.getrandbits(32) if fields.seed is None else (fields.seed + index) % 2**32
        if job.grammar:
            config.structured_output_config = structured_output(
                _after_thinking(job) if prompt.thinking else job.grammar
            )
        return config


def structured_output(grammar: Grammar) -> Any:
    return genai.StructuredOutputConfig(
        structural_tags_config=json.dumps({"type": "structural_tag", "format": grammar})
    )


def _after_thinking(job: WorkerJob) -> Grammar:
    """A grammar binds only the answer, unless it is a pattern that spells out the end of the reasoning itself."""
    assert job.grammar
    if job.fields.structured_outputs and THINK_CLOSE in (job.fields.structured_outputs.regex or ""):
        return job.grammar
    reasoning = {"type": "tag", "begin": "", "content": {"type": "any_text"}, "end": THINK_CLOSE}
    return {"type": "sequence", "elements": [reasoning, {"type": "const_string", "value": "\n\n"}, job.grammar]}


def _reserved(job: WorkerJob) -> int:
    return job.fields.max_tokens or job.fields.min_tokens or 1


def media_arguments(job: WorkerJob) -> dict[str, Any]:
    def tensor(pixels: Pixels) -> Any:
        return ov.Tensor(np.frombuffer(pixels.data, np.uint8).reshape(pixels.shape).copy())

    def metadata(video: Pixels) -> Any:
        described = genai.VideoMetadata()
        described.fps, described.frames_indices = video.fps, list(range(video.shape[0]))
        return described

    return {
        "images": [tensor(image) for image in job.images],
        "videos": [tensor(video) for video in job.videos],
        "videos_metadata": [metadata(video) for video in job.videos],
    }


def token_tensor(ids: list[int]) -> Any:
    return ov.Tensor(np.array([ids], np.int64))
