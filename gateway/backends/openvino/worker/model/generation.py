"""Turns a request's fields into OpenVINO's settings for one sequence. Each `config` is a GenerationConfig."""

import json
import random
from typing import Any

import openvino_genai as genai

from gateway.backends.openvino.messages import GenerationJob
from gateway.backends.openvino.request.fields import RequestFields
from gateway.backends.openvino.request.grammar import Grammar, literal
from gateway.backends.openvino.worker.model.loaded_model import LoadedModel
from gateway.backends.openvino.worker.model.prompts import EncodedPrompt
from gateway.backends.openvino.worker.model.template import THINK_CLOSE
from gateway.backends.openvino.worker.model.vocabulary import Vocabulary
from gateway.errors import ClientError

_UNLIMITED = 2**64 - 1
_SEED_BITS = 32
# A temperature or top_p up to this value means greedy decoding, since OpenVINO refuses to sample at 0.
_NEARLY_ZERO = 1e-4
_SAME_IN_OPENVINO = ("temperature", "top_p", "min_p", "presence_penalty", "frequency_penalty", "repetition_penalty")


def generation_config(job: GenerationJob, prompt: EncodedPrompt, choice_index: int, model: LoadedModel) -> Any:
    fields = job.fields
    config = model.default_config()
    config.apply_chat_template = False
    config.num_beams = 1
    config.num_return_sequences = 1
    config.logprobs = int(fields.logprobs)
    _set_lengths(config, fields, model.context)
    _set_stop_tokens(config, fields, model.vocabulary)
    _set_sampling(config, fields, choice_index)
    if job.grammar:
        grammar = job.grammar
        if prompt.thinking and not _pattern_covers_reasoning(fields):
            grammar = _after_free_reasoning(grammar)
        config.structured_output_config = structured_output(grammar)
    return config


def structured_output(grammar: Grammar) -> Any:
    structural_tag = {"type": "structural_tag", "format": grammar}
    return genai.StructuredOutputConfig(structural_tags_config=json.dumps(structural_tag))


def _set_lengths(config: Any, fields: RequestFields, context: int) -> None:
    """`max_length` refuses a prompt that reaches it, media included. Without `max_new_tokens` it also ends a reply."""
    if fields.max_tokens is None:
        config.max_length = context
        config.max_new_tokens = _UNLIMITED
    else:
        config.max_length = context - fields.max_tokens + 1
        config.max_new_tokens = fields.max_tokens
    config.min_new_tokens = fields.min_tokens
    config.ignore_eos = fields.ignore_eos


def _set_stop_tokens(config: Any, fields: RequestFields, vocabulary: Vocabulary) -> None:
    if not vocabulary.has_all(fields.stop_token_ids):
        raise ClientError("`stop_token_ids` holds an id that is not in the vocabulary.", param="stop_token_ids")
    stop_ids = set(fields.stop_token_ids)
    if vocabulary.eos_id is not None:  # Some checkpoints name the end of a turn only in their tokenizer.
        stop_ids.add(vocabulary.eos_id)
    config.stop_token_ids |= stop_ids


def _set_sampling(config: Any, fields: RequestFields, choice_index: int) -> None:
    for name in _SAME_IN_OPENVINO:
        value = getattr(fields, name)
        if value is not None:
            setattr(config, name, value)
    if fields.top_k is not None:
        config.top_k = fields.top_k if fields.top_k > 0 else _UNLIMITED

    if min(config.temperature, config.top_p) <= _NEARLY_ZERO:
        config.do_sample = False
    elif _asks_for_sampling(fields):
        config.do_sample = True

    if fields.seed is None:
        config.rng_seed = random.getrandbits(_SEED_BITS)  # OpenVINO's default of 0 would repeat every answer.
    else:
        config.rng_seed = (fields.seed + choice_index) % 2**_SEED_BITS


def _asks_for_sampling(fields: RequestFields) -> bool:
    settings = (fields.temperature, fields.top_p, fields.top_k, fields.min_p)
    return fields.n > 1 or any(setting is not None for setting in settings)


def _pattern_covers_reasoning(fields: RequestFields) -> bool:
    outputs = fields.structured_outputs
    if outputs is None or outputs.regex is None:
        return False
    return THINK_CLOSE in outputs.regex


def _after_free_reasoning(answer: Grammar) -> Grammar:
    reasoning = {"type": "tag", "begin": "", "content": {"type": "any_text"}, "end": THINK_CLOSE}
    return {"type": "sequence", "elements": [reasoning, literal("\n\n"), answer]}
