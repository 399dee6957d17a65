"""A conversation that began at a hosted provider holds the work of that provider's own tools, which chat cannot."""

import re
from typing import Any

from gateway.wire.history import note_for
from gateway.wire.json_text import json_text

# These fields of a record mean something only to the provider. Deeper in, such a name may be a tool's own argument.
_BOOKKEEPING = ("id", "call_id", "tool_use_id", "caller", "cache_control", "signature")
_DATA_URL = re.compile(r"data:[^,\s]*;base64,")


def as_note(record: dict[str, Any]) -> str:
    """An item or a block as text, so that the model still knows what was done and found."""
    fields = _readable({name: value for name, value in record.items() if name not in _BOOKKEEPING})
    return f"[{fields.pop('type')}: {json_text(fields)}]"


def restate_stored_files(parts: list[dict[str, Any]], text_type: str) -> bool:
    """Turns each part that names a file for the provider to fetch into a note. Returns whether there were any."""
    stored = [part for part in parts if _is_stored_file(part)]
    for part in stored:
        part.update(type=text_type, text=note_for("file"))
    return bool(stored)


def objects_in(value: Any) -> list[dict[str, Any]]:
    """The objects in a list that has not been validated yet."""
    if not isinstance(value, list):
        return []
    return [item for item in value if isinstance(item, dict)]


def _is_stored_file(part: dict[str, Any]) -> bool:
    match part:
        case {"type": "image" | "document", "source": {"type": "file"}}:
            return True
        case {"type": "document", "source": {"type": "url"}}:
            return True
        case {"type": "input_file"} if part.get("file_id") or part.get("file_url"):
            return not part.get("file_data")
        case {"type": "input_image" | "input_audio" | "input_video", "file_id": str()}:
            return not any(map(part.get, ("image_url", "audio_url", "video_url")))
    return False


def _readable(value: Any) -> Any:
    if isinstance(value, list):
        return [_readable(item) for item in value]
    if isinstance(value, dict):
        return {name: _readable(field) for name, field in value.items() if not _is_opaque(value, name)}
    return value


def _is_opaque(record: dict[str, Any], name: str) -> bool:
    """Encoded pictures and files count too: as text, one would fill the context."""
    value = record[name]
    if value is None or name.startswith("encrypted_") or (isinstance(value, str) and _DATA_URL.match(value)):
        return True
    return (record.get("type"), name) in (("base64", "data"), ("image_generation_call", "result"))
