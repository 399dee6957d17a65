"""One request at a time, for an NPU or for `batching: false`."""

from collections.abc import Callable
from typing import Any, NoReturn

import openvino_genai as genai

from gateway.backends.openvino.messages import Loaded, LoadPlan
from gateway.backends.openvino.preflight.assignment import DeviceAssignment
from gateway.backends.openvino.worker.channel import Channel
from gateway.backends.openvino.worker.engines.startup import device_properties, warm_up_choice
from gateway.backends.openvino.worker.jobs import OpenJobs
from gateway.backends.openvino.worker.model.loaded_model import LoadedModel
from gateway.backends.openvino.worker.model.tensors import media_arguments, token_tensor
from gateway.backends.openvino.worker.output.choice import GeneratedChoice
from gateway.config.openvino import OpenVinoBackendConfig


class SerialEngine:
    def __init__(self, assignment: DeviceAssignment, config: OpenVinoBackendConfig) -> None:
        checkpoint = assignment.checkpoint
        pipeline_type = genai.VLMPipeline if checkpoint.vision else genai.LLMPipeline
        self._pipeline = pipeline_type(checkpoint.path, assignment.device.name, **_properties(assignment, config))
        tokenizer = self._pipeline.get_tokenizer()
        self.model = LoadedModel(checkpoint, assignment.cache.context, tokenizer, self._pipeline.get_generation_config)

    def warm_up(self) -> None:
        self._generate(warm_up_choice(self.model), between_tokens=lambda: None)

    def describe(self, plan: LoadPlan) -> Loaded:
        return self.model.describe(plan)

    def serve(self, channel: Channel, label: str) -> NoReturn:
        jobs = OpenJobs(channel, self.model, label)

        def between_tokens() -> None:
            jobs.report(running=1)
            jobs.receive(idle=False)

        while True:
            jobs.receive(idle=True)
            if choice := jobs.next_choice():
                jobs.report(running=1)
                with jobs.isolated(choice.job):
                    self._generate(choice, between_tokens)
            jobs.report(running=0)

    def _generate(self, choice: GeneratedChoice, between_tokens: Callable[[], None]) -> None:
        streamer = _Streamer(choice, between_tokens)
        prompt = choice.prompt
        if self.model.vision:
            media = media_arguments(choice.job)
            result = self._pipeline.generate(prompt.text, generation_config=choice.config, streamer=streamer, **media)
            if prompt.tokens is None:
                prompt.note_counted(result.perf_metrics.get_num_input_tokens())
        else:
            self._pipeline.generate(token_tensor(prompt.ids), choice.config, streamer)
        choice.end_at_limit()


class _Streamer(genai.StreamerBase):  # type: ignore[misc]
    """The pipeline calls it with each new token, which is the only chance to talk to the gateway during a reply."""

    def __init__(self, choice: GeneratedChoice, between_tokens: Callable[[], None]) -> None:
        super().__init__()
        self._choice = choice
        self._between_tokens = between_tokens

    def write(self, tokens: int | list[int]) -> Any:
        if isinstance(tokens, int):
            tokens = [tokens]
        for token in tokens:
            self._choice.add_token(token)
        self._between_tokens()
        return genai.StreamingStatus.RUNNING if self._choice.wanted else genai.StreamingStatus.STOP

    def end(self) -> None:
        pass


def _properties(assignment: DeviceAssignment, config: OpenVinoBackendConfig) -> dict[str, Any]:
    properties = device_properties(assignment.device, config)
    if not assignment.device.is_npu:
        return properties | {"ATTENTION_BACKEND": "SDPA"}
    properties["MAX_PROMPT_LEN"] = assignment.cache.context
    if assignment.checkpoint.vision:  # Its encoders run on the CPU, which would refuse the NPU's properties.
        return {"DEVICE_PROPERTIES": {"NPU": properties}}
    return properties
