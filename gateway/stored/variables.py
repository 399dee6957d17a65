"""How a config file names an environment variable. The gateway expands these, and `paceline bench` varies them."""

import re

VARIABLE = re.compile(r"\$(?P<escape>\$?)\{(?P<name>[A-Za-z_]\w*)(?::-(?P<default>[^}]*))?\}")
LITELLM_VARIABLE = re.compile(r"os\.environ/(?P<name>[A-Za-z_]\w*)")  # This one is always a whole value.


def variables_in(value: str) -> set[str]:
    if borrowed := LITELLM_VARIABLE.fullmatch(value.strip()):
        return {borrowed["name"]}
    return {variable["name"] for variable in VARIABLE.finditer(value) if not variable["escape"]}
