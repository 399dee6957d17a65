"""A process that tries grammars for the gateway, with a checkpoint's tokenizer and a model that has no weights."""

import sys
import tempfile
from typing import Any

import numpy as np
import openvino as ov
import openvino.opset13 as ops
import openvino_genai as genai

from gateway.backends.openvino.messages import Trial, Verdict
from gateway.backends.openvino.worker.channel import Channel
from gateway.backends.openvino.worker.faults import plain_reason
from gateway.backends.openvino.worker.model import structured_output


def _blank_pipeline(tokenizer: Any) -> Any:
    """OpenVINO compiles a grammar only while it generates, so this gives it a model whose logits are all zero."""
    ids = ops.parameter([-1, -1], np.int64, name="input_ids")
    unused = [ops.parameter([-1, -1], np.int64, name="attention_mask"), ops.parameter([-1], np.int32, name="beam_idx")]
    vocabulary = ops.constant(np.array([max(tokenizer.get_vocab().values()) + 1], np.int64))
    logits = ops.broadcast(np.float32(0), ops.concat([ops.shape_of(ids), vocabulary], 0))
    logits.output(0).set_names({"logits"})
    with tempfile.TemporaryDirectory() as folder:
        ov.save_model(ov.Model([logits], [ids, *unused]), f"{folder}/openvino_model.xml", compress_to_fp16=False)
        return genai.LLMPipeline(folder, tokenizer, "CPU", ATTENTION_BACKEND="SDPA", INFERENCE_NUM_THREADS=1)


def main() -> None:
    channel = Channel()
    pipeline = _blank_pipeline(genai.Tokenizer(sys.argv[1]))
    channel.send(Verdict(None))
    while isinstance(trial := channel.receive(), Trial):
        config = genai.GenerationConfig(max_new_tokens=1, do_sample=True)
        config.structured_output_config = structured_output(trial.grammar)
        try:
            pipeline.generate(ov.Tensor(np.zeros((1, 1), np.int64)), config)
            channel.send(Verdict(None))
        except Exception as error:
            channel.send(Verdict(plain_reason(error)))


if __name__ == "__main__":
    main()
