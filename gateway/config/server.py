"""Settings of the gateway's own HTTP side. docs/operations.md describes each key."""

import os
import re
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, Field, PositiveInt, field_validator

from gateway.config.base import AnyCase, Name, OneOrMany, Seconds, Section, short_for
from gateway.config.remote import HeaderValue

_Rate = Annotated[int, Field(gt=0, le=10**12)]


def _origin(text: str) -> str:
    """Returns the origin as a browser writes it: in lower case, and without its scheme's default port."""
    origin = text.strip().lower().removesuffix("/")
    if not re.fullmatch(r"\*|[a-z][a-z0-9+.-]*://[^/?#*\s]+", origin):
        raise ValueError('expected an origin with no path, such as https://chat.example.com, or "*"')
    default_port = ":443" if origin.startswith("https:") else ":80"
    return origin.removesuffix(default_port)


def _users_state_folder() -> Path:
    home = os.environ.get("XDG_STATE_HOME") or os.path.expanduser("~/.local/state")  # noqa: PTH111 - It never raises.
    return Path(home, "paceline")


class ApiKey(Section):
    key: HeaderValue
    name: Name | None = None
    admin: bool = False
    share: Annotated[float, Field(ge=0.001, le=1_000_000)] = 1
    max_concurrency: PositiveInt | None = None
    requests_per_minute: _Rate | None = None
    tokens_per_minute: _Rate | None = None
    max_priority: Annotated[Literal["high", "normal", "low"], AnyCase] = "high"
    models: Annotated[list[Name], Field(min_length=1), OneOrMany] | None = None

    @field_validator("key")
    @classmethod
    def _not_blank(cls, key: HeaderValue) -> HeaderValue:
        if not key.get_secret_value():
            raise ValueError("the key is blank")
        return key


class Limits(Section):
    max_body_bytes: PositiveInt = 128 * 2**20  # This holds a video of 96 MiB in base64.
    max_buffered_bytes: PositiveInt = 512 * 2**20  # This is for the bodies of all open requests together.
    receive_timeout_s: Seconds = 60  # A client has this long for a request's head, and again for its body.
    send_timeout_s: Seconds = 300  # A client may take nothing of its reply for this long.


class Server(Section):
    api_keys: Annotated[list[Annotated[ApiKey, short_for("key")]], OneOrMany] = []
    guard_metrics: bool = False
    cors_origins: Annotated[list[Annotated[str, AfterValidator(_origin)]], OneOrMany] = []
    limits: Limits = Limits()
    request_log: Literal["stdout", False] | Path = "stdout"
    state: Literal[False] | Path = Field(default_factory=_users_state_folder)
    grace_period_s: Seconds = 25  # Kubernetes kills a process 30 s after asking it to stop.

    @field_validator("state", mode="before")
    @classmethod
    def _state_folder(cls, value: Any) -> Any:
        if value is True:
            raise ValueError("expected a folder, or off")
        return False if value in ("off", "false") else value

    @field_validator("request_log", mode="before")
    @classmethod
    def _log_destination(cls, value: Any) -> Any:
        if value in ("off", "false"):
            return False
        is_file_named_stderr = isinstance(value, str) and Path(value).name == "stderr" and value != "/dev/stderr"
        if is_file_named_stderr:
            raise ValueError("for standard error, write /dev/stderr")
        return value
