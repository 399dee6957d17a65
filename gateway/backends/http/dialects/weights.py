"""Formats of weights that only one kind of backend can load, recognised by how their checkpoints are named."""

import re
from collections.abc import Iterable
from dataclasses import dataclass


@dataclass(frozen=True, slots=True)
class WeightFormat:
    checkpoint_names: re.Pattern[str]
    description: str
    backend_kind: str


OPENVINO_IR = WeightFormat(re.compile(r"(?i)(^|\.co/)openvino/|-ov(:|/?$)"), "OpenVINO IR", "openvino")
NPU2 = WeightFormat(re.compile(r"(?i)(^|\.co/)fastflowlm/|-npu2(:|/?$)"), "an NPU2 build", "fastflowlm")


def unloadable_warnings(checkpoints: Iterable[str], cannot_load: Iterable[WeightFormat]) -> list[str]:
    """One warning for each distinct checkpoint that looks like one of these formats."""
    warnings = []
    for checkpoint in dict.fromkeys(checkpoints):
        for weights in cannot_load:
            if weights.checkpoint_names.search(checkpoint):
                warnings.append(
                    f"{checkpoint} looks like {weights.description}, which this engine cannot load, whatever its "
                    f"model page says: serve it from a backend of kind `{weights.backend_kind}`."
                )
    return warnings
