"""Reads a profile from its YAML file, and says what to fix in a bad one."""

import difflib
import re
from collections import Counter
from collections.abc import Hashable, Mapping
from pathlib import Path
from typing import Any

import msgspec
import yaml

from gateway.stored.text import UnreadableFile, read_text
from loadtests.errors import UsageError
from loadtests.workload.entries import MAX_BYTES
from loadtests.workload.profile import Objective, Profile

BUILT_IN = Path(__file__).parent.parent / "profiles"
DEFAULT_PROFILE = "default"
AGENT_PROFILE = "agent"


class _UniqueKeyLoader(yaml.SafeLoader):
    """Refuses a key that is given twice, where PyYAML would let the last one win."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Hashable, Any]:
        for key, count in Counter(str(key.value) for key, _ in node.value).items():
            if count > 1:
                raise ValueError(f"duplicate key `{key}`")
        return super().construct_mapping(node, deep)


def built_in() -> list[str]:
    return sorted(path.stem for path in BUILT_IN.glob("*.yaml"))


def read_settings(name: str) -> dict[str, Any]:
    """The keys that a built-in profile or a profile file sets. They are checked to make a valid profile."""
    path = BUILT_IN / f"{name}.yaml" if name in built_in() else Path(name)
    if not path.exists():
        raise UsageError(f"No profile `{name}`: give a file, or one of {', '.join(built_in())}.")
    try:
        settings = yaml.load(read_text(path, max_bytes=MAX_BYTES), _UniqueKeyLoader)
    except UnreadableFile as error:
        raise UsageError(str(error)) from None
    except (yaml.YAMLError, ValueError, RecursionError) as error:
        raise UsageError(f"{path}: not valid YAML: {error}") from None
    if not isinstance(settings, dict):
        raise UsageError(f"{path}: a profile holds lines such as `users: 4`.")
    to_profile(settings, str(path))
    return settings


def to_profile(settings: Mapping[str, Any], source: str) -> Profile:
    """`source` says where the settings came from, for an error's message."""
    try:
        return msgspec.convert(settings, Profile, strict=False)
    except msgspec.ValidationError as error:
        problem = str(error).replace("`$.", "`")
        raise UsageError(f"{source}: {_with_advice(problem)}") from None


def _with_advice(problem: str) -> str:
    if unknown := re.search(r"unknown field `(?P<key>.*?)`", problem):
        section = Objective if "at `objective`" in problem else Profile
        return f"{problem}. {_suggest_key(unknown['key'], section.__struct_fields__)}"
    if invalid := re.search(r"Invalid enum value .* at `(?P<key>\w+)`", problem):
        return f"{problem}. {_list_choices(invalid['key'])}"
    return problem


def _suggest_key(unknown: str, keys: tuple[str, ...]) -> str:
    if close := difflib.get_close_matches(unknown.lower(), keys, n=1):
        return f"Did you mean `{close[0]}`?"
    return f"The keys are {', '.join(keys)}."


def _list_choices(key: str) -> str:
    if key == "version":
        return "This needs a newer Paceline."
    choices = re.findall(r"'(\w+)'", str(Profile.__annotations__[key]))
    return f"It can be {', '.join(choices)}."
