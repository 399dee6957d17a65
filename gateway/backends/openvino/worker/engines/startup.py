"""What both engines need in order to start."""

from typing import Any

from gateway.backends.openvino.messages import GenerationJob
from gateway.backends.openvino.preflight.devices import Device
from gateway.backends.openvino.request.fields import RequestFields
from gateway.backends.openvino.worker.model.loaded_model import LoadedModel
from gateway.backends.openvino.worker.output.choice import GeneratedChoice
from gateway.backends.openvino.worker.output.reply import JobReply
from gateway.config.openvino import OpenVinoBackendConfig


def device_properties(device: Device, config: OpenVinoBackendConfig) -> dict[str, Any]:
    properties = dict(config.properties)
    if device.is_cpu:
        # If they were pinned, the threads of every worker would crowd onto the same first cores.
        properties.setdefault("ENABLE_CPU_PINNING", False)
    return properties


def warm_up_choice(model: LoadedModel) -> GeneratedChoice:
    """The first request touches the weights and compiles kernels, so this one runs before any client's."""
    job = GenerationJob(id=0, fields=RequestFields(prompts=["Hello"], max_tokens=2, ignore_eos=True))
    (choice,) = JobReply(job, model, label="").choices
    return choice
