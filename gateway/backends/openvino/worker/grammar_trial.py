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
from gateway.backends.openvino.worker.model import structured_output


def _blank_pipeline(tokenizer: Any) -> Any:
    """OpenVINO compiles a grammar only while it generates, so this gives it a model whose logits are constant."""
    ids = ops.parameter([-1, -1], np.int64, name="input_ids")
    unused = [ops.parameter([-1, -1], np.int64, name="attention_mask"), ops.parameter([-1], np.int32, name="beam_idx")]
    row = np.zeros(max(tokenizer.get_vocab().values()) + 1, np.float32)
    row[0] = -1
    logits = ops.broadcast(row, ops.concat([ops.shape_of(ids), ops.constant(np.array(row.shape, np.int64))], 0))
    logits.output(0).set_names({"logits"})
    with tempfile.TemporaryDirectory() as folder:
        ov.save_model(ov.Model([logits], [ids, *unused]), f"{folder}/openvino_model.xml", compress_to_fp16=False)
        return genai.LLMPipeline(folder, tokenizer, "CPU", ATTENTION_BACKEND="SDPA", INFERENCE_NUM_THREADS=1)


def _fault(pipeline: Any, grammar: Grammar) -> str | None:
    def first_token(sample: bool) -> int:
        config = genai.GenerationConfig(max_new_tokens=1, do_sample=sample)
        config.structured_output_config = structured_output(grammar)
        return int(pipeline.generate(ov.Tensor(np.zeros((1, 1), np.int64)), config).tokens[0][0])

    try:
        # With every token masked, greedy decoding takes token 0, the least likely, and sampling takes any.
        return "no text matches it" if first_token(False) == 0 and first_token(True) != 0 else None
    except Exception as error:
        return plain_reason(error)


def main() -> None:
    channel = Channel()
    pipeline = _blank_pipeline(genai.Tokenizer(sys.argv[1]))
    channel.send(GrammarVerdict(None))
    while isinstance(trial := channel.receive(), GrammarTrial):
        channel.send(GrammarVerdict(_fault(pipeline, json.loads(trial.grammar))))


if __name__ == "__main__":
    main()
