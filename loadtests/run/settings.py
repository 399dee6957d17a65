"""What `--vary` asks for: a config's variables, and the values to try."""

import csv
import itertools
import math
from pathlib import Path

import yaml

from gateway.stored.variables import variables_in
from loadtests.errors import UsageError
from loadtests.records.run import Settings
from loadtests.wording import listed

MAX_COMBINATIONS = 256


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


def _variables_of(config: Path) -> set[str]:
    """The file is scanned as YAML, so that a name in a comment does not count."""
    try:
        scalars = [token.value for token in yaml.scan(read_config(config)) if isinstance(token, yaml.ScalarToken)]
    except yaml.YAMLError:
        raise UsageError(f"{config} is not valid YAML; `paceline check --config {config}` says why.") from None
    return {name for scalar in scalars for name in variables_in(scalar)}
