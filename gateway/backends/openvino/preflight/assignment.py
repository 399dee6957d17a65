"""Gives a checkpoint a device and a cache."""

from dataclasses import dataclass

from gateway.backends.openvino.checkpoints.checkpoint import Checkpoint, Unloadable
from gateway.backends.openvino.messages import LoadPlan
from gateway.backends.openvino.preflight.cache_size import CacheSize, size_cache
from gateway.backends.openvino.preflight.devices import Device, choose_device, hazard
from gateway.config.openvino import OpenVinoBackendConfig


@dataclass(frozen=True)
class DeviceAssignment:
    checkpoint: Checkpoint
    device: Device
    cache: CacheSize
    warnings: list[str]

    def plan(self) -> LoadPlan:
        """What the gateway needs to know of it."""
        return LoadPlan(
            device=self.device.name,
            context=self.cache.context,
            inputs=self.checkpoint.inputs,
            weights_bytes=self.checkpoint.weights_bytes,
            cache_bytes=self.cache.total_bytes,
            device_bytes=self.device.memory_bytes,
            discrete=self.device.discrete,
            warnings=self.warnings,
        )


def assign_device(checkpoint: Checkpoint, devices: list[Device], config: OpenVinoBackendConfig) -> DeviceAssignment:
    """Raises Unloadable if the configured device is missing, or is not safe for the checkpoint."""
    device = choose_device(config.device, devices, is_moe=checkpoint.is_moe)
    if device.is_npu and checkpoint.pooling_task:
        raise Unloadable("an NPU needs fixed shapes, which embeddings and rerank do not have here: use CPU or GPU")
    warnings = list(checkpoint.warnings)
    if danger := hazard(device, is_moe=checkpoint.is_moe):
        if not config.force_load:
            raise Unloadable(f"{danger}: use device CPU or a smaller, dense build, or set `force_load: true`")
        warnings.append(danger)
    return DeviceAssignment(checkpoint, device, size_cache(checkpoint, device, config), warnings)
