"""A process that tries grammars for the gateway, with a checkpoint's tokenizer and a model that has no weights."""

import json
import sys
import tempfile
from typing import Any

import numpy as np
import openvino as ov
import openvino.opset13 as ops
import openvino_genai as genai

from gateway.backends.openvino.messages import GrammarTrial, GrammarVerdict
from gateway.backends.openvino.request.grammar import Grammar
from gateway.backends.openvino.worker.channel import Channel
from gateway.backends.openvino.worker.faults import plain_reason
from gateway.backends.openvino.worker.model.generation import structured_output
from gateway.backends.openvino.worker.model.tensors import token_tensor

_LEAST_LIKELY_TOKEN = 0


def main() -> None:
    channel = Channel()
    _, checkpoint_path = sys.argv
    pipeline = _blank_pipeline(genai.Tokenizer(checkpoint_path))
    channel.send(GrammarVerdict(fault=None))  # This tells the gateway that the process is ready.
    while True:
        trial = channel.receive()
        assert isinstance(trial, GrammarTrial)
        channel.send(GrammarVerdict(_fault(pipeline, json.loads(trial.grammar_json))))


def _blank_pipeline(tokenizer: Any) -> Any:
    """OpenVINO compiles a grammar only while it generates, so this gives it a model whose logits are constant."""
    input_ids = ops.parameter([-1, -1], np.int64, name="input_ids")
    attention_mask = ops.parameter([-1, -1], np.int64, name="attention_mask")
    beam_idx = ops.parameter([-1], np.int32, name="beam_idx")

    vocabulary_size = max(tokenizer.get_vocab().values()) + 1
    scores = np.zeros(vocabulary_size, np.float32)
    scores[_LEAST_LIKELY_TOKEN] = -1
    logits_shape = ops.concat([ops.shape_of(input_ids), ops.constant(np.array([vocabulary_size], np.int64))], 0)
    logits = ops.broadcast(scores, logits_shape)
    logits.output(0).set_names({"logits"})

    model = ov.Model([logits], [input_ids, attention_mask, beam_idx])
    with tempfile.TemporaryDirectory() as folder:
        ov.save_model(model, f"{folder}/openvino_model.xml", compress_to_fp16=False)
        return genai.LLMPipeline(folder, tokenizer, "CPU", ATTENTION_BACKEND="SDPA", INFERENCE_NUM_THREADS=1)


def _fault(pipeline: Any, grammar: Grammar) -> str | None:
    try:
        if _allows_no_token(pipeline, grammar):
            return "no text matches it"
    except Exception as error:
        return plain_reason(error)
    return None


def _allows_no_token(pipeline: Any, grammar: Grammar) -> bool:
    """Greedy decoding takes the least likely token only if no other is allowed.

    If that one is allowed, sampling takes it too. If every token is masked, sampling takes any.
    """
    if _first_token(pipeline, grammar, sample=False) != _LEAST_LIKELY_TOKEN:
        return False
    return _first_token(pipeline, grammar, sample=True) != _LEAST_LIKELY_TOKEN


def _first_token(pipeline: Any, grammar: Grammar, *, sample: bool) -> int:
    config = genai.GenerationConfig(max_new_tokens=1, do_sample=sample)
    config.structured_output_config = structured_output(grammar)
    (tokens,) = pipeline.generate(token_tensor([0]), config).tokens
    return int(tokens[0])


if __name__ == "__main__":
    main()
