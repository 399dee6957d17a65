"""What `--vary` asks for: a config's variables, and the values to try."""

import csv
import itertools
import math
import re
from pathlib import Path

import yaml

from gateway.stored.variables import variables_in
from gateway.wire.secrets import is_secret_param
from loadtests.errors import UsageError
from loadtests.records.run import Settings
from loadtests.wording import listed

MAX_COMBINATIONS = 256

_SECRET_FIELDS = ("key", "api_keys", "authorization")  # These hold secrets, though their names do not end as most do.
_URL_WITH_PASSWORD = re.compile(r"://[^/@\s,]*:[^/@\s]*@")


def read_varied(flags: list[str], config: Path) -> dict[str, list[str]]:
    """The values of each name. Runs of a name that the config lacks would all be alike, so it is refused."""
    used = _variables_of(config)
    varied: dict[str, list[str]] = {}
    for flag in flags:
        name, _, text = flag.partition("=")
        if not name or not text or not text.isprintable():
            raise UsageError(f"`--vary {flag}`: write a name and its values, as in --vary SLOTS=1,4,16")
        if name in varied:
            raise UsageError(f"--vary names {name} twice; give all its values in one list.")
        if name not in used:
            known = f"It uses {listed(sorted(used))}." if used else "Write that where the value belongs."
            raise UsageError(f"{config} never uses ${{{name}}}, so varying it would change nothing. {known}")
        if any(map(_names_a_secret, [name, *used[name]])) or _URL_WITH_PASSWORD.search(text):
            raise UsageError(
                f"${{{name}}} holds a secret, going by its name, its place or its values, and the results show every "
                "value that is varied. To compare keys, give each one a backend of its own."
            )
        [values] = csv.reader([text], skipinitialspace=True)  # A value that holds a comma goes in double quotes.
        varied[name] = list(dict.fromkeys(values))
    count = math.prod(len(values) for values in varied.values())
    if count > MAX_COMBINATIONS:
        raise UsageError(f"--vary gives {count:,} combinations, and the limit is {MAX_COMBINATIONS}.")
    return varied


def combinations(varied: dict[str, list[str]]) -> list[Settings]:
    """With nothing varied there is one, which is empty."""
    return [dict(zip(varied, values, strict=True)) for values in itertools.product(*varied.values())]


def read_config(config: Path) -> bytes:
    try:
        return config.read_bytes()
    except OSError as error:
        raise UsageError(f"{config}: cannot read the config: {error.strerror}") from None


def _names_a_secret(name: str) -> bool:
    name = name.lower().replace("-", "_")
    return name in _SECRET_FIELDS or is_secret_param(name)


def _variables_of(config: Path) -> dict[str, set[str]]:
    """Each variable, and the fields and flags that it sets. The file is scanned as YAML, so comments do not count."""
    try:
        tokens = list(yaml.scan(read_config(config)))
    except yaml.YAMLError:
        raise UsageError(f"{config} is not valid YAML; `paceline check --config {config}` says why.") from None
    fields_by_variable: dict[str, set[str]] = {}
    field = ""
    previous = ""  # In a command that is written as a list, a flag is the item before its value.
    for before, token in itertools.pairwise(tokens):
        if isinstance(token, yaml.ScalarToken):
            if isinstance(before, yaml.KeyToken):
                field = token.value
            for name in variables_in(token.value):
                flags = _flags_set_by(name, f"{previous} {token.value}")
                fields_by_variable.setdefault(name, set()).update([field, *flags])
            previous = token.value
    return fields_by_variable


def _flags_set_by(variable: str, command: str) -> list[str]:
    """As in `--api-key ${NAME}`, `--api-key=${NAME}` or `HF_TOKEN=${NAME}`. The value may be in quotes."""
    value = rf"""["']?\$\{{{variable}\b"""
    return re.findall(rf"-([\w-]+)\s+{value}", command) + re.findall(rf"([\w-]+)={value}", command)
