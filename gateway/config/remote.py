"""Settings of the backends that are reached over the network."""

import re
from collections.abc import Iterable
from itertools import pairwise
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, SecretStr, field_validator, model_validator

from gateway.config.base import BackendSection, Section
from gateway.config.lifecycle import PORT, Command, LifecycleSection, VariableName, Word
from gateway.wire.secrets import is_secret_param
from gateway.wire.urls import UrlWithSecrets, normalize_url

HttpKind = Literal["vllm", "sglang", "llamacpp", "ollama", "lmstudio", "docker-model-runner", "fastflowlm", "openai"]
_ANY_PORT = ":54321"  # It stands in for `{port}` while an address is checked.


def secrets_among(named_values: Iterable[tuple[str, str]]) -> list[str]:
    """The values of the variables and flags that are named like `HF_TOKEN` or `--api-key`."""
    return [value for name, value in named_values if is_secret_param(name.lower().lstrip("-").replace("-", "_"))]


def _header_value(secret: SecretStr) -> SecretStr:
    value = secret.get_secret_value().strip()
    if not (value.isascii() and value.isprintable()):
        raise ValueError("it goes into an HTTP header, so it must be printable ASCII on one line")
    return SecretStr(value)


HeaderValue = Annotated[SecretStr, AfterValidator(_header_value)]


class Tls(Section):
    verify: bool = True
    ca_file: Path | None = None
    cert_file: Path | None = None
    key_file: Path | None = None

    @model_validator(mode="after")
    def _key_has_certificate(self) -> Self:
        if self.key_file and not self.cert_file:
            raise ValueError("`key_file` needs `cert_file`, the certificate that it belongs to")
        return self


class RemoteBackendConfig(BackendSection):
    url: str | None = None
    api_key: HeaderValue | None = None
    headers: dict[str, HeaderValue] = {}

    @field_validator("url")
    @classmethod
    def _http_url(cls, text: str) -> str:
        try:
            url = normalize_url(text.replace(f":{PORT}", _ANY_PORT))
        except UrlWithSecrets as error:
            raise ValueError(f"{error}; use `api_key` or `headers`") from None
        return url.replace(_ANY_PORT, f":{PORT}", 1) if PORT in text else url

    @field_validator("headers")
    @classmethod
    def _header_names(cls, headers: dict[str, SecretStr]) -> dict[str, SecretStr]:
        for name in headers:
            if not re.fullmatch(r"[A-Za-z0-9_-]+", name):
                raise ValueError(f"`{name}` is not a header name")
        return {name.lower(): value for name, value in headers.items()}

    @property
    def secrets(self) -> list[str]:
        """The values that must never appear in a log or an error."""
        values = list(self.headers.values())
        if self.api_key:
            values.append(self.api_key)
        return [value.get_secret_value() for value in values]


class HttpBackendConfig(RemoteBackendConfig, LifecycleSection):
    kind: Literal[HttpKind, "auto"]  # With `auto`, which is the default, probes recognise the kind.
    discover: bool | None = None  # `Config.discovers` has the default.
    tls: Tls = Tls()
    unsupported_fields: list[str] = []  # The server would ignore these request fields without saying so.
    command: Command | None = None
    env: dict[VariableName, Word] = {}
    stop_command: Command | None = None

    @model_validator(mode="after")
    def _can_be_reached(self) -> Self:
        if not self.enabled:
            return self
        if self.command is None:
            if self.has_lifecycle_keys or self.env or self.stop_command or PORT in (self.url or ""):
                raise ValueError("add `command`: the gateway can start and stop only an engine that it runs itself")
            if self.url is None:
                raise ValueError("add `url`, the engine's address, such as http://gpu:8000")
            return self
        is_given_a_port = any(PORT in word for word in (*self.command, *self.env.values()))
        if PORT in self.address and not is_given_a_port:
            raise ValueError("put `{port}` where `command` takes its port, or give the engine's fixed address as `url`")
        if is_given_a_port and PORT not in self.address:
            raise ValueError("`command` gets a free port, so leave `url` out, or write `{port}` as its port")
        return self

    @property
    def is_managed(self) -> bool:
        return self.command is not None

    @property
    def words(self) -> list[str]:
        """The command of a backend that has one."""
        assert self.command
        return self.command

    @property
    def address(self) -> str:
        """With a command, it may hold `{port}`."""
        return self.url or f"http://127.0.0.1:{PORT}"

    @property
    def secrets(self) -> list[str]:
        words = [*(self.command or ()), *(self.stop_command or ())]
        after_flags = [(flag, value) for flag, value in pairwise(words) if flag.startswith("-")]
        assignments = re.findall(r"([\w-]+)=(.+)", "\n".join(words))
        return [*super().secrets, *secrets_among([*self.env.items(), *after_flags, *assignments])]


class LiteLlmBackendConfig(RemoteBackendConfig):
    kind: Literal["litellm"]
    params: dict[str, Any] = {}  # These are further arguments of LiteLLM's call, such as `api_version`.

    @property
    def secrets(self) -> list[str]:
        in_params = [str(value) for name, value in self.params.items() if is_secret_param(name) and value]
        return [*super().secrets, *in_params]
