"""Writes the JSON files that people and other programs read."""

from pathlib import Path

import msgspec


def write_json(path: Path, value: object) -> None:
    """Replaces the file in one step, so that a reader never sees half of it."""
    draft = path.with_suffix(".tmp")
    draft.write_bytes(msgspec.json.format(msgspec.json.encode(value)) + b"\n")
    draft.replace(path)
