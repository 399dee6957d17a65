"""A YAML file as plain data, with variables expanded, that can say on which line a key stands."""

import contextlib
import json
from pathlib import Path
from typing import Any

import yaml

from gateway.config.problem import ConfigProblem, Keys
from gateway.config.variables import BadVariable, expand, is_one_variable
from gateway.errors import ConfigError

_FREE_FORM_KEYS = {"defaults", "properties", "params"}  # No schema says which types the values under these have.
_PROGRAM_KEYS = {"command", "stop_command", "env"}  # Under these keys of a backend, `off` and `true` are words.
_PLAIN_TAGS = (":str", ":int", ":float", ":timestamp")
_MERGE_KEY = "<<"
_MAX_VALUES = 200_000  # Anchors can multiply a small file, or make it endless.


class Document:
    def __init__(self, path: Path) -> None:
        """Raises ConfigError."""
        self.path = path
        self._lines: dict[Keys, int] = {}
        self._values_read = 0
        try:
            self._loader = yaml.SafeLoader(path.read_bytes())
            root = self._loader.get_single_node()
            if not isinstance(root, yaml.MappingNode):
                raise self._error_at((), "expected a mapping with `backends` and `models`")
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

    def error(self, *problems: ConfigProblem) -> ConfigError:
        """An error with a line for each problem, in the form `FILE:LINE: KEY: MESSAGE`."""
        return ConfigError("\n".join(self._describe(problem) for problem in problems))

    def _error_at(self, keys: Keys, message: str) -> ConfigError:
        return self.error(ConfigProblem(keys, message))

    def _describe(self, problem: ConfigProblem) -> str:
        place = f"{self.path}:{self._line_of(problem.keys)}"
        if not problem.keys:
            return f"{place}: {problem.message}"
        return f"{place}: {_dotted(problem.keys)}: {problem.message}"

    def _line_of(self, keys: Keys) -> int:
        """A key that the file lacks gets the line of the nearest section around it."""
        while keys:
            if keys in self._lines:
                return self._lines[keys]
            keys = keys[:-1]
        return 1

    def _read(self, node: yaml.Node, keys: Keys) -> Any:
        self._lines.setdefault(keys, node.start_mark.line + 1)
        self._values_read += 1
        if self._values_read > _MAX_VALUES:
            raise self._error_at((), f"its anchors expand to more than {_MAX_VALUES:,} values")
        if isinstance(node, yaml.SequenceNode):
            return [self._read(item, (*keys, index)) for index, item in enumerate(node.value)]
        if isinstance(node, yaml.MappingNode):
            return self._read_mapping(node, keys)
        return self._read_scalar(node, keys)

    def _read_mapping(self, node: yaml.MappingNode, keys: Keys) -> dict[str, Any]:
        """Keys are read as they are written, so a model may be called `3.10` or `on`."""
        merged: dict[str, Any] = {}
        own: dict[str, Any] = {}
        for key_node, value_node in node.value:
            name = str(key_node.value)
            if name == _MERGE_KEY:
                merged = self._read_merge(value_node, keys) | merged
                continue
            if not keys and name.startswith("x-"):
                continue  # Such a top-level key only holds anchors.
            value_keys = (*keys, name)
            self._lines[value_keys] = key_node.start_mark.line + 1
            if name in own:
                raise self._error_at(value_keys, "this key appears twice; rename or remove one")
            own[name] = self._read(value_node, value_keys)
        return merged | own

    def _read_merge(self, node: yaml.Node, keys: Keys) -> dict[str, Any]:
        """Of several merged mappings, the first that has a key wins."""
        sources = node.value if isinstance(node, yaml.SequenceNode) else [node]
        merged: dict[str, Any] = {}
        for source in sources:
            if not isinstance(source, yaml.MappingNode):
                raise self._error_at(keys, "`<<` merges mappings only")
            merged = self._read(source, keys) | merged
        return merged

    def _read_scalar(self, node: yaml.Node, keys: Keys) -> Any:
        # Where there is a schema the text stays as it is written, since only the schema knows whether `007` is a
        # number or a name. A date always does, since JSON has no such type.
        is_typed_by_schema = node.tag.endswith(_PLAIN_TAGS) and not _is_free_form(keys)
        is_for_a_program = node.tag.endswith(":bool") and not _PROGRAM_KEYS.isdisjoint(keys[2:3])
        if is_typed_by_schema or is_for_a_program or node.tag.endswith(":timestamp"):
            return self._expand(node.value, keys)
        try:
            value = self._loader.construct_object(node)
        except (ValueError, KeyError):
            raise self._error_at(keys, "not valid YAML: the value does not match its tag") from None
        return self._expand(value, keys) if isinstance(value, str) else value

    def _expand(self, text: str, keys: Keys) -> Any:
        """A free-form value that is a single variable takes the JSON type of that variable's text."""
        try:
            expanded = expand(text, keys)
        except BadVariable as error:
            raise self._error_at(keys, str(error)) from None
        if _is_free_form(keys) and is_one_variable(text):
            with contextlib.suppress(ValueError):
                return json.loads(expanded)
        return expanded


def _is_free_form(keys: Keys) -> bool:
    return not _FREE_FORM_KEYS.isdisjoint(keys)


def _dotted(keys: Keys) -> str:
    """For example, `server.api_keys[0].key`."""
    parts = [f"[{key}]" if isinstance(key, int) else f".{key}" for key in keys]
    return "".join(parts).removeprefix(".")
