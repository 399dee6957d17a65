"""Reads a GGUF file's header. The `gguf` package's reader spends seconds on the vocabulary, which this skips."""

import math
import mmap
import struct
from typing import Any

_SCALARS = {0: "B", 1: "b", 2: "H", 3: "h", 4: "I", 5: "i", 6: "f", 7: "?", 10: "Q", 11: "q", 12: "d"}
_STRING, _ARRAY, _UINT32, _UINT64 = 8, 9, 4, 10


def read_header(data: mmap.mmap) -> tuple[dict[str, Any], int]:
    """The metadata, with None for arrays, and the length that the whole file must have."""
    from gguf import GGML_QUANT_SIZES, GGMLQuantizationType  # slow to import, and IR folders do not need it

    def read(kind: int) -> Any:
        if kind == _STRING:
            return data.read(read(_UINT64)).decode(errors="replace")
        if kind == _ARRAY:
            item_kind, count = read(_UINT32), read(_UINT64)
            for _ in range(count):
                read(item_kind)
            return None
        layout = "<" + _SCALARS[kind]
        return struct.unpack(layout, data.read(struct.calcsize(layout)))[0]

    data.seek(8)  # past the magic number and the version
    tensors, keys = read(_UINT64), read(_UINT64)
    metadata = {read(_STRING): read(read(_UINT32)) for _ in range(keys)}
    end = 0
    for _ in range(tensors):
        read(_STRING)
        elements = math.prod([read(_UINT64) for _ in range(read(_UINT32))])
        block_elements, block_bytes = GGML_QUANT_SIZES[GGMLQuantizationType(read(_UINT32))]
        end = max(end, read(_UINT64) + elements // block_elements * block_bytes)
    return metadata, data.tell() + -data.tell() % metadata.get("general.alignment", 32) + end
