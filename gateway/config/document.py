"""A YAML file as plain data, with variables expanded, that can say on which line a key stands."""

import contextlib
import json
import os
import re
from pathlib import Path
from typing import Any

import yaml

from gateway.errors import ConfigError

Keys = tuple[str | int, ...]

_VARIABLE = re.compile(r"\$(\$?)\{([A-Za-z_]\w*)(?::-([^}]*))?\}")
_FREE_FORM = {"defaults", "properties", "params"}  # no schema says what type their values have
_PLAIN_TAGS = (":str", ":int", ":float", ":timestamp")
_MAX_VALUES = 200_000  # anchors can multiply a small file, or make it endless


class Document:
    def __init__(self, path: Path) -> None:
        self.path = path
        self._lines: dict[Keys, int] = {}
        self._values = 0
        try:
            self._loader = yaml.SafeLoader(path.read_bytes())
            root = self._loader.get_single_node()
            if not isinstance(root, yaml.MappingNode):
                raise self.error((), "expected a mapping with `backends` and `models`")
            self.data: dict[str, Any] = self._read(root, ())
        except OSError as error:
            raise ConfigError(f"{path}: cannot read the config: {error.strerror}") from None
        except yaml.MarkedYAMLError as error:
            line = error.problem_mark.line + 1 if error.problem_mark else 1
            hint = 'indent with spaces, and inside {} or [] put quotes around "${VAR}"'
            raise ConfigError(f"{path}:{line}: not valid YAML: {error.problem} ({hint})") from None
        except yaml.YAMLError:
            raise ConfigError(f"{path}: not readable as text: save it as UTF-8") from None
        except RecursionError:
            raise ConfigError(f"{path}: nested too deeply, or an anchor refers to itself") from None

    def error(self, keys: Keys, problem: str) -> ConfigError:
        line = next((self._lines[keys[:n]] for n in range(len(keys), 0, -1) if keys[:n] in self._lines), 1)
        name = "".join(f"[{key}]" if isinstance(key, int) else f".{key}" for key in keys).removeprefix(".")
        return ConfigError(f"{self.path}:{line}: {name + ': ' if name else ''}{problem}")

    def _read(self, node: yaml.Node, keys: Keys) -> Any:
        self._lines.setdefault(keys, node.start_mark.line + 1)
        self._values += 1
        if self._values > _MAX_VALUES:
            raise self.error((), f"its anchors expand to more than {_MAX_VALUES:,} values")
        if isinstance(node, yaml.SequenceNode):
            return [self._read(item, (*keys, index)) for index, item in enumerate(node.value)]
        if isinstance(node, yaml.MappingNode):
            return self._read_mapping(node, keys)
        if node.tag.endswith(_PLAIN_TAGS) and not _FREE_FORM.intersection(keys):
            return self._expand(node.value, keys)  # as written: the schema knows whether `007` is a number or a name
        try:
            value = node.value if node.tag.endswith(":timestamp") else self._loader.construct_object(node)
        except (ValueError, KeyError):
            raise self.error(keys, "not valid YAML: the value does not match its tag") from None
        return self._expand(value, keys) if isinstance(value, str) else value

    def _read_mapping(self, node: yaml.MappingNode, keys: Keys) -> dict[str, Any]:
        """Keys are read as written, so a model may be called `3.10` or `on`."""
        merged: dict[str, Any] = {}
        own: dict[str, Any] = {}
        for key, value in node.value:
            name = str(key.value)
            if name == "<<":
                for source in value.value if isinstance(value, yaml.SequenceNode) else [value]:
                    if not isinstance(source, yaml.MappingNode):
                        raise self.error(keys, "`<<` merges mappings only")
                    merged = self._read(source, keys) | merged
            elif keys or not name.startswith("x-"):  # top-level `x-` keys only hold anchors
                self._lines[(*keys, name)] = key.start_mark.line + 1
                if name in own:
                    raise self.error((*keys, name), "this key appears twice; rename or remove one")
                own[name] = self._read(value, (*keys, name))
        return merged | own

    def _expand(self, text: str, keys: Keys) -> Any:
        def substitute(match: re.Match[str]) -> str:
            escaped, name, default = match.groups()
            if escaped:
                return match[0][1:]
            if default is not None:
                return os.environ.get(name) or default
            if name not in os.environ:
                raise self.error(keys, f"the variable {name} is not set; set it, or write ${{{name}:-default}}")
            return os.environ[name]

        expanded = _VARIABLE.sub(substitute, text)
        if _VARIABLE.fullmatch(text) and _FREE_FORM.intersection(keys):
            with contextlib.suppress(ValueError):
                return json.loads(expanded)
        return expanded
