"""Environment variables in a config's values. Another tool's spelling of one is read or refused, and is never a key."""

import os
import re

from gateway.config.problem import Keys
from gateway.stored.variables import LITELLM_VARIABLE, VARIABLE
from gateway.wire.secrets import is_secret_param

# These are narrow enough that a generated key is not mistaken for one.
_FOREIGN = re.compile(
    r"""
      \$\{                                 # ${env.KEY}, ${KEY:?unset}, ${{ secrets.KEY }}, or a missing brace
    | \{\{.*\}\} | \{(?i:env|file)[.:].*\} # Jinja, Go templates, opencode and Caddy
    | \$\(\w+\)                            # Kubernetes and make
    | os\.(environ|getenv)\b               # LiteLLM's, inside a longer value
    | (?<!\S) (
          \$[A-Z_][A-Z0-9_]*               # A shell
        | \$?(?i:env)[.:/]\w+              # PowerShell, Bifrost and others
        | process\.env\.\w+
        | %\w+%                            # cmd.exe
        | \{\$?[A-Za-z_]\w*\}              # Caddy, and format strings
        | <[\w -]+>                        # A blank in a manual, to be filled in
        | (op|vault)://\S+                 # A reference into a secret store
    ) (?!\S)
    """,
    re.VERBOSE,
)
_LONE_WORD = re.compile(r"(?<!\S)\$(\w+)(?!\S)")


class BadVariable(Exception):
    """The message says what to write, and never quotes the value."""


def expand(text: str, keys: Keys) -> str:
    """The value that stands at `keys`, with its variables replaced. Raises BadVariable."""
    if "defaults" not in keys and (borrowed := LITELLM_VARIABLE.fullmatch(text.strip())):
        text = f"${{{borrowed['name']}}}"
    if _is_key_or_address(keys) and _has_foreign_placeholder(text):
        raise BadVariable(
            "this looks like another tool's placeholder; write ${NAME} or ${NAME:-default} for a variable, "
            "and put a value that really looks like this into one"
        )
    return VARIABLE.sub(_value_of, text)


def literal(text: str) -> str:
    """How to write a text so that no variable in it is expanded."""
    return VARIABLE.sub(lambda variable: f"${variable.group()}", text)


def is_one_variable(text: str) -> bool:
    return VARIABLE.fullmatch(text) is not None


def _is_key_or_address(keys: Keys) -> bool:
    """Elsewhere such text may be meant, as in a stop sequence or a command."""
    match keys:
        case ("server", "api_keys") | ("server", "api_keys", int()) | ("server", "api_keys", *_, "key"):
            return True
        case ("backends", _, "url" | "api_key") | ("backends", _, "headers", _):
            return True
        case ("backends", _, "params", "api_base" | "base_url"):
            return True
        case ("backends", _, "params", "headers" | "extra_headers", _):
            return True
        case ("backends", _, "params", str(name)):
            return is_secret_param(name)
    return False


def _has_foreign_placeholder(text: str) -> bool:
    """It looks only at what the file has, defaults included, and not at what variables hold."""
    written = VARIABLE.sub(lambda variable: "" if variable["escape"] else variable["default"] or "", text)
    names_a_variable = any(name in os.environ for name in _LONE_WORD.findall(written))
    return names_a_variable or _FOREIGN.search(written) is not None


def _value_of(variable: re.Match[str]) -> str:
    if variable["escape"]:
        return variable.group().removeprefix("$")
    name = variable["name"]
    value = os.environ.get(name)
    if not value and variable["default"] is not None:
        return variable["default"]
    if value is None:
        raise BadVariable(f"the variable {name} is not set; set it, or write ${{{name}:-default}}")
    return value
