"""Reads a GGUF file's header. The `gguf` package's reader spends seconds on the vocabulary, which this skips."""

import math
import mmap
import struct
from dataclasses import dataclass
from typing import Any

MAGIC = b"GGUF"

# GGUF's numbers for the types of values. The scalars map to the codes of `struct`.
_SCALARS = {0: "B", 1: "b", 2: "H", 3: "h", 4: "I", 5: "i", 6: "f", 7: "?", 10: "Q", 11: "q", 12: "d"}
_UINT32 = 4
_STRING = 8
_ARRAY = 9
_UINT64 = 10

_DEFAULT_ALIGNMENT = 32


@dataclass(frozen=True)
class GgufHeader:
    metadata: dict[str, Any]  # Each array is replaced by None.
    file_bytes: int  # The whole file must have this length.


def read_header(data: mmap.mmap) -> GgufHeader:
    data.seek(len(MAGIC))
    _read(data, _UINT32)  # The format's version is skipped.
    tensor_count = _read(data, _UINT64)
    key_count = _read(data, _UINT64)

    metadata = {}
    for _ in range(key_count):
        key = _read(data, _STRING)
        value_type = _read(data, _UINT32)
        metadata[key] = _read(data, value_type)

    tensors_bytes = max((_read_tensor_end(data) for _ in range(tensor_count)), default=0)
    header_bytes = data.tell()
    padding_bytes = -header_bytes % metadata.get("general.alignment", _DEFAULT_ALIGNMENT)
    return GgufHeader(metadata, file_bytes=header_bytes + padding_bytes + tensors_bytes)


def _read_tensor_end(data: mmap.mmap) -> int:
    """Reads one tensor's entry, and returns where its values end, counted from the first tensor's start."""
    # The package is slow to import, and IR folders do not need it.
    from gguf import GGML_QUANT_SIZES, GGMLQuantizationType

    _read(data, _STRING)  # The tensor's name is skipped.
    rank = _read(data, _UINT32)
    shape = [_read(data, _UINT64) for _ in range(rank)]
    quantization = GGMLQuantizationType(_read(data, _UINT32))
    offset = _read(data, _UINT64)
    block_values, block_bytes = GGML_QUANT_SIZES[quantization]
    return int(offset + math.prod(shape) // block_values * block_bytes)


def _read(data: mmap.mmap, value_type: int) -> Any:
    if value_type == _STRING:
        length = _read(data, _UINT64)
        return data.read(length).decode(errors="replace")
    if value_type == _ARRAY:
        item_type = _read(data, _UINT32)
        count = _read(data, _UINT64)
        for _ in range(count):
            _read(data, item_type)
        return None
    layout = "<" + _SCALARS[value_type]
    (value,) = struct.unpack(layout, data.read(struct.calcsize(layout)))
    return value
