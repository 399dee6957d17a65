"""Writes JSON files that others may be reading."""

from pathlib import Path

import msgspec


def write_json(path: Path, value: object) -> None:
    """Whole or not at all, for whoever is reading along."""
    draft = path.with_suffix(".tmp")
    draft.write_bytes(msgspec.json.format(msgspec.json.encode(value)) + b"\n")
    draft.replace(path)
