"""Settings of the backends that are reached over the network."""

import re
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, FilePath, SecretStr, field_validator, model_validator
from yarl import URL

from gateway.config.base import BackendSection, Section

HttpKind = Literal["vllm", "sglang", "llamacpp", "docker-model-runner", "fastflowlm", "openai"]


def _header_value(secret: SecretStr) -> SecretStr:
    value = secret.get_secret_value().strip()
    if not (value.isascii() and value.isprintable()):
        raise ValueError("it goes into an HTTP header, so it must be printable ASCII on one line")
    return SecretStr(value)


HeaderValue = Annotated[SecretStr, AfterValidator(_header_value)]


class Tls(Section):
    verify: bool = True
    ca_file: FilePath | None = None
    cert_file: FilePath | None = None
    key_file: FilePath | None = None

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
        text = text.strip()
        url = URL(text if "://" in text else f"http://{text}").with_fragment(None)
        if url.scheme not in ("http", "https") or not url.host or re.search(r"\s", text):
            raise ValueError("expected an address such as http://gpu:8000")
        if url.user or url.password or url.query_string:
            raise ValueError("leave credentials and query strings out of the URL; use `api_key` or `headers`")
        return str(url).rstrip("/")

    @field_validator("headers")
    @classmethod
    def _header_names(cls, headers: dict[str, SecretStr]) -> dict[str, SecretStr]:
        for name in headers:
            if not re.fullmatch(r"[A-Za-z0-9_-]+", name):
                raise ValueError(f"`{name}` is not a header name")
        return {name.lower(): value for name, value in headers.items()}

    @property
    def secrets(self) -> list[str]:
        values = [*self.headers.values(), *([self.api_key] if self.api_key else [])]
        return [value.get_secret_value() for value in values]


class HttpBackendConfig(RemoteBackendConfig):
    kind: HttpKind
    tls: Tls = Tls()
    unsupported_fields: list[str] = []  # of a request, which this server would pass over in silence

    @model_validator(mode="after")
    def _has_url(self) -> Self:
        if self.enabled and self.url is None:
            raise ValueError("add `url`, the engine's address, such as http://gpu:8000")
        return self


class LiteLlmBackendConfig(RemoteBackendConfig):
    kind: Literal["litellm"]
    params: dict[str, Any] = {}  # further arguments of LiteLLM's call, such as `api_version`
