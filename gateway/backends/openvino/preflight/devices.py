"""Picks the device for a checkpoint, and refuses the pairing that is known to take machines down."""

from dataclasses import dataclass
from typing import Any

from gateway.backends.openvino.checkpoints.checkpoint import Unloadable


@dataclass(frozen=True)
class Device:
    name: str
    memory_bytes: int | None = None
    discrete: bool = False
    has_matrix_units: bool = False

    @property
    def is_gpu(self) -> bool:
        return self.name.startswith("GPU")


CPU = Device("CPU")


def list_devices(core: Any) -> list[Device]:
    """`core` is an `openvino.Core`."""

    def ask(device: str, name: str) -> Any:
        try:
            return core.get_property(device, name)
        except RuntimeError:
            return None

    return [
        Device(
            name,
            memory_bytes=ask(name, f"{name.partition('.')[0]}_DEVICE_TOTAL_MEM_SIZE"),
            discrete="DISCRETE" in str(ask(name, "DEVICE_TYPE")),
            has_matrix_units="GPU_HW_MATMUL" in (ask(name, "OPTIMIZATION_CAPABILITIES") or ()),
        )
        for name in core.available_devices
    ]


def choose_device(wanted: str, devices: list[Device], moe: bool) -> Device:
    """AUTO is resolved here, since OpenVINO's own could pick a GPU that `hazard` rules out."""
    if wanted == "AUTO":
        gpus = [device for device in devices if device.is_gpu and not hazard(device, moe)]
        return max(gpus, key=lambda gpu: gpu.discrete, default=CPU)
    for device in devices:
        if wanted in (device.name, device.name.removesuffix(".0"), f"{device.name}.0"):
            return device
    names = ", ".join(device.name for device in devices)
    raise Unloadable(f"OpenVINO finds no device {wanted}: install its driver, or use one of {names}, AUTO")


def hazard(device: Device, moe: bool) -> str | None:
    if moe and device.is_gpu and not device.has_matrix_units:
        return (
            f"{device.name} has no matrix (XMX) units, and loading a mixture-of-experts model on such a GPU "
            "is reported to use up all of the machine's memory"
        )
    return None
