"""Makes the paths in a config relative to the config's own folder."""

import os
from pathlib import Path
from typing import Any

TLS_FILE_KEYS = ("ca_file", "cert_file", "key_file")

_SERVER_WORDS = {"request_log": ("stdout", "off", "false"), "state": ("off", "false")}  # Any other value is a path.


def locate(path: str, folder: Path) -> Path:
    return folder / os.path.expanduser(path)  # noqa: PTH111 - Path.expanduser raises on an unknown user.


def resolve_paths(data: dict[str, Any], folder: Path) -> None:
    """Rewrites the paths in data that is not validated yet. A value of the wrong shape is left for the schema."""
    _resolve_key(section_of(data, "routing"), "calibration", folder)

    server = section_of(data, "server")
    for key, words in _SERVER_WORDS.items():
        word = str(server.get(key)).lower()
        if word in words:
            server[key] = word
        else:
            _resolve_key(server, key, folder)

    for backend in section_of(data, "backends").values():
        for key in TLS_FILE_KEYS:
            _resolve_key(section_of(backend, "tls"), key, folder)


def section_of(data: Any, name: str) -> dict[str, Any]:
    """The mapping under a key, or an empty one if the data has any other shape."""
    if isinstance(data, dict) and isinstance(data.get(name), dict):
        section: dict[str, Any] = data[name]
        return section
    return {}


def _resolve_key(section: dict[str, Any], key: str, folder: Path) -> None:
    if key in section:
        section[key] = _resolved(section[key], folder)


def _resolved(value: Any, folder: Path) -> Any:
    if isinstance(value, list):
        return [_resolved(item, folder) for item in value]
    if isinstance(value, str) and value:
        return str(locate(value, folder))
    return value
