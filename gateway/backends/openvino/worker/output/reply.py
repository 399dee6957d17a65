"""The reply to one job: `n` choices for each of its prompts, and their usage."""

from typing import Any

from gateway.backends.openvino.messages import GenerationJob
from gateway.backends.openvino.worker.model.loaded_model import LoadedModel
from gateway.backends.openvino.worker.model.prompts import encode_prompts
from gateway.backends.openvino.worker.output.choice import GeneratedChoice
from gateway.backends.openvino.worker.output.chunk_writer import ChunkWriter


class JobReply:
    def __init__(self, job: GenerationJob, model: LoadedModel, label: str) -> None:
        self._is_chat = job.is_chat
        self._writer = ChunkWriter(label, is_chat=job.is_chat)
        self._prompts = encode_prompts(job, model)
        self.choices: list[GeneratedChoice] = []
        for prompt in self._prompts:
            for _ in range(job.fields.n):
                index = len(self.choices)
                self.choices.append(GeneratedChoice(job, index, prompt, model, self._writer))

    @property
    def complete(self) -> bool:
        """Whether the usage can be written. A prompt with media is counted only once it has left the engine."""
        return all(choice.finished and choice.prompt.tokens is not None for choice in self.choices)

    def drop(self) -> None:
        """The job was cancelled or has failed."""
        for choice in self.choices:
            choice.drop()

    def take_chunks(self) -> list[bytes]:
        return self._writer.take()

    def write_usage(self) -> None:
        prompt_tokens = sum(prompt.tokens or 0 for prompt in self._prompts)
        completion_tokens = sum(choice.tokens for choice in self.choices)
        usage: dict[str, Any] = {
            "prompt_tokens": prompt_tokens,
            "completion_tokens": completion_tokens,
            "total_tokens": prompt_tokens + completion_tokens,
        }
        if self._is_chat:
            reasoning_tokens = sum(choice.reasoning_tokens for choice in self.choices)
            usage["completion_tokens_details"] = {"reasoning_tokens": reasoning_tokens}
        self._writer.write_usage(usage)
