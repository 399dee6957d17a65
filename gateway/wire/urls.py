"""Reads the address of an OpenAI-style server, in any of the spellings that users give it."""

import ipaddress
import re
from dataclasses import dataclass

from yarl import URL

# The end of a path that names a version of the API, such as /v1, /v3 or /v1beta/openai.
_VERSION = re.compile(r"/v\d\w*(/openai)?$")
_DEFAULT_VERSION = "/v1"


class InvalidUrl(ValueError):
    """The text is not an http or https address. The message never quotes it, since it may hold a secret."""


class UrlWithSecrets(InvalidUrl):
    """The address has credentials or a query string, which would end up in logs and stored files."""


@dataclass(frozen=True, slots=True)
class BaseUrls:
    """The two addresses of one server. Neither ends with a slash."""

    root: str  # The routes /health and /metrics are under this address.
    api: str  # The routes /models and /chat/completions are under this address.


def normalize_url(text: str) -> str:
    """Checks an address, adds a missing scheme, and drops a fragment and closing slashes. Raises InvalidUrl."""
    text = text.strip()
    if "://" not in text:
        text = f"http://{text}"
    try:
        url = URL(text).with_fragment(None)
        is_http = url.scheme in ("http", "https") and bool(url.host) and not _has_spaces(str(url))
    except ValueError:
        is_http = False
    if not is_http or _has_spaces(text):
        raise InvalidUrl("expected an address such as http://gpu:8000")
    if url.user or url.password or url.query_string:
        raise UrlWithSecrets("leave credentials and query strings out of the URL")
    return str(url).rstrip("/")


def base_urls(text: str) -> BaseUrls:
    """Takes a server's root, its API base or its chat route. A version in the path is kept. Raises InvalidUrl."""
    url = normalize_url(text)
    path = URL(url).raw_path.rstrip("/")
    origin = url.removesuffix(path)
    path = path.removesuffix("/chat/completions")
    if version := _VERSION.search(path):
        return BaseUrls(root=origin + path[: version.start()], api=origin + path)
    return BaseUrls(root=origin + path, api=origin + path + _DEFAULT_VERSION)


def api_candidates(text: str) -> list[str]:
    """Where the API may be, with the likeliest base first. Not every base ends in a version. Raises InvalidUrl."""
    url = normalize_url(text)
    as_written = url.removesuffix("/chat/completions")
    usual = base_urls(url).api
    if usual == as_written:
        return [usual]
    if as_written != url:
        return [as_written, usual]
    return [usual, as_written, f"{as_written}/v3"]  # OpenVINO Model Server before 2026.3 has only /v3.


def is_same_server(first: str, second: str) -> bool:
    """Whether two addresses are spellings of one server. An invalid address is the same as no other."""
    try:
        return _server_identity(first) == _server_identity(second)
    except InvalidUrl:
        return False


def is_ip_address(host: str) -> bool:
    try:
        ipaddress.ip_address(host)
    except ValueError:
        return False
    return True


def _has_spaces(text: str) -> bool:
    return any(character.isspace() for character in text)


def _server_identity(text: str) -> tuple[URL, str]:
    """The origin and the root path. Docker Model Runner answers both with and without /engines."""
    root = URL(base_urls(text).root)
    if root.host == "localhost":
        root = root.with_host("127.0.0.1")
    return root.origin(), root.raw_path.rstrip("/").removesuffix("/engines")
