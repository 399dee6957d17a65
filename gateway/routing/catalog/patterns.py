"""Aliases that are shell-style patterns, such as `claude-*`."""

import fnmatch
import re
from collections.abc import Iterable

_MAX_NAME_CHARS = 512  # A longer name matches nothing, which bounds the time that a client can have spent here.


class Patterns:
    def __init__(self, aliases: Iterable[str]) -> None:
        patterns = [alias for alias in aliases if has_wildcard(alias) or "[" in alias]
        patterns.sort(key=len, reverse=True)
        self._longest_first = {pattern: re.compile(fnmatch.translate(pattern)) for pattern in patterns}

    def best_for(self, name: str) -> str | None:
        """The longest pattern that matches. Among those of one length, it is the first in the config."""
        if len(name) > _MAX_NAME_CHARS:
            return None
        return next((pattern for pattern, regex in self._longest_first.items() if regex.match(name)), None)


def has_wildcard(alias: str) -> bool:
    """Brackets do not count, because clients have names such as `sonnet[1m]`."""
    return "*" in alias or "?" in alias
