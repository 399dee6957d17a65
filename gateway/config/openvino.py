"""Settings of the embedded engine."""

from typing import Any, Literal

from gateway.config.base import BackendSection


class OpenVinoBackendConfig(BackendSection):
    kind: Literal["openvino"]
    device: str = "CPU"
    properties: dict[str, Any] = {}
