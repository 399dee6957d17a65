"""Remembers the length hints that an engine has refused, so that later calls go without them."""

import re
from typing import Any

from gateway.backends.base import Call
from gateway.errors import ClientError, GatewayError
from gateway.wire.request import LENGTH_HINTS

_UNKNOWN_FIELD = re.compile(r"unexpected|unrecogni[sz]ed|unknown|unsupported|not permitted", re.IGNORECASE)


class RefusedHints:
    def __init__(self) -> None:
        self._by_served_name: dict[str, set[str]] = {}

    def learn_from(self, error: GatewayError, body: dict[str, Any]) -> bool:
        """Returns whether the error refuses a hint in `body` as an unknown field, and if so remembers the hint."""
        if not isinstance(error, ClientError) or not _UNKNOWN_FIELD.search(error.message):
            return False
        refused = {hint for hint in LENGTH_HINTS if hint in body and hint in error.message}
        if refused:
            self._by_served_name.setdefault(body["model"], set()).update(refused)
        return bool(refused)

    def remove_from(self, call: Call) -> None:
        """A body with a refused hint loses them all, since a server may name only the first field that it refuses.

        So no request is refused twice, and one with only a hint that the server takes keeps it.
        """
        body = call.body
        refused = self._by_served_name.get(body["model"])
        if refused and not refused.isdisjoint(body):
            for hint in LENGTH_HINTS:
                body.pop(hint, None)
            call.adjusted.add("fields")

    def forget(self) -> None:
        self._by_served_name.clear()
