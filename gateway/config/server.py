"""Settings of the gateway's own HTTP side. docs/operations.md describes each key."""

import re
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, PositiveInt, field_validator

from gateway.config.base import Name, OneOrMany, Seconds, Section, short_for
from gateway.config.remote import HeaderValue


def _origin(text: str) -> str:
    """As a browser writes it."""
    origin = text.strip().lower().removesuffix("/")
    if not re.fullmatch(r"\*|[a-z][a-z0-9+.-]*://[^/?#*\s]+", origin):
        raise ValueError('expected an origin with no path, such as https://chat.example.com, or "*"')
    return origin.removesuffix(":443" if origin.startswith("https:") else ":80")


class ApiKey(Section):
    key: HeaderValue
    name: Name | None = None
    admin: bool = False

    @field_validator("key")
    @classmethod
    def _not_blank(cls, key: HeaderValue) -> HeaderValue:
        if not key.get_secret_value():
            raise ValueError("the key is blank")
        return key


class Limits(Section):
    max_body_bytes: PositiveInt = 128 * 2**20  # a 96 MiB video, in base64
    max_buffered_bytes: PositiveInt = 512 * 2**20  # the bodies of all open requests
    receive_timeout_s: Seconds = 60  # for a request's head, and again for its body
    send_timeout_s: Seconds = 300  # for a client that takes nothing of its reply


class Server(Section):
    api_keys: Annotated[list[Annotated[ApiKey, short_for("key")]], OneOrMany] = []
    guard_metrics: bool = False
    cors_origins: Annotated[list[Annotated[str, AfterValidator(_origin)]], OneOrMany] = []
    limits: Limits = Limits()
    request_log: Literal["stdout", False] | Path = "stdout"
    grace_period_s: Seconds = 25  # under the 30 s after which Kubernetes kills

    @field_validator("request_log", mode="before")
    @classmethod
    def _off(cls, value: Any) -> Any:
        if isinstance(value, str) and Path(value).name == "stderr" and value != "/dev/stderr":
            raise ValueError("for standard error, write /dev/stderr")
        return False if value in ("off", "false") else value
