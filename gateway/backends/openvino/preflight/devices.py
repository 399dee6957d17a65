"""Picks the device for a checkpoint, and knows the pairing that is reported to take machines down."""

from dataclasses import dataclass
from typing import Any

from gateway.backends.openvino.checkpoints.checkpoint import Unloadable


@dataclass(frozen=True)
class Device:
    name: str  # Names look like CPU, GPU.1 or NPU.
    memory_bytes: int | None = None
    discrete: bool = False
    has_matrix_units: bool = False

    @property
    def is_cpu(self) -> bool:
        return self.name == "CPU"

    @property
    def is_gpu(self) -> bool:
        return self.name.startswith("GPU")

    @property
    def is_npu(self) -> bool:
        return self.name.startswith("NPU")

    def is_called(self, name: str) -> bool:
        """GPU and GPU.0 are the same device."""
        return name in (self.name, self.name.removesuffix(".0"), f"{self.name}.0")


CPU = Device("CPU")


def list_devices(core: Any) -> list[Device]:
    """`core` is an `openvino.Core`."""
    return [_read_device(core, name) for name in core.available_devices]


def choose_device(wanted: str, devices: list[Device], *, is_moe: bool) -> Device:
    """AUTO is resolved here, since OpenVINO's own could pick a GPU that `hazard` rules out."""
    if wanted == "AUTO":
        safe_gpus = [device for device in devices if device.is_gpu and not hazard(device, is_moe=is_moe)]
        return max(safe_gpus, key=lambda gpu: gpu.discrete, default=CPU)
    for device in devices:
        if device.is_called(wanted):
            return device
    names = ", ".join(device.name for device in devices)
    raise Unloadable(f"OpenVINO finds no device {wanted}: install its driver, or use one of {names}, AUTO")


def hazard(device: Device, *, is_moe: bool) -> str | None:
    if is_moe and device.is_gpu and not device.has_matrix_units:
        return (
            f"{device.name} has no matrix (XMX) units, and loading a mixture-of-experts model on such a GPU "
            "is reported to use up all of the machine's memory"
        )
    return None


def _read_device(core: Any, name: str) -> Device:
    def read(property_name: str, default: Any) -> Any:
        try:
            return core.get_property(name, property_name)
        except RuntimeError:  # This kind of device lacks the property.
            return default

    kind, _, _ = name.partition(".")
    return Device(
        name,
        memory_bytes=read(f"{kind}_DEVICE_TOTAL_MEM_SIZE", None),
        discrete="DISCRETE" in str(read("DEVICE_TYPE", "")),
        has_matrix_units="GPU_HW_MATMUL" in read("OPTIMIZATION_CAPABILITIES", ()),
    )
