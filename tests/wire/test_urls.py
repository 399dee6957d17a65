import pytest
from hypothesis import given, seed
from hypothesis import strategies as st

from gateway.wire.urls import BaseUrls, InvalidUrl, UrlWithSecrets, base_urls, is_same_server, normalize_url

hosts = st.sampled_from(["gpu", "v1", "gpu.example:8000", "127.0.0.1:1", "[::1]:8000"])
prefixes = st.sampled_from(["", "/team", "/a%20b", "/v2/team", "/video"])
versions = st.sampled_from(["", "/v1", "/v3", "/v1beta/openai"])
endings = st.sampled_from(["", "/", "//", "/chat/completions", "/chat/completions/", "#top", "\n"])
PIECES = [
    "http://",
    "://",
    "gpu",
    "xn--",
    "é",
    ":",
    "80",
    "/",
    "v1",
    "..",
    "%",
    "2F",
    "[",
    "]",
    "@",
    "?",
    "#",
    " ",
    "\\",
]


@seed(1)
@given(st.sampled_from(["", "http://", "HTTP://", "https://"]), hosts, prefixes, versions, endings)
def test_every_spelling_gives_the_root_and_keeps_the_version(scheme, host, prefix, version, ending):
    root = (scheme.lower() or "http://") + host + prefix
    text = scheme + host + prefix + version + ending
    assert base_urls(text) == BaseUrls(root=root, api=root + (version or "/v1"))
    assert is_same_server(text, root)


@seed(1)
@given(st.lists(st.sampled_from(PIECES), max_size=8).map("".join) | st.text())
def test_any_text_is_refused_or_reads_the_same_a_second_time(text):
    try:
        urls = base_urls(text)
    except InvalidUrl:
        assert not is_same_server(text, text)
    else:
        assert base_urls(urls.api) == urls
        assert is_same_server(text, urls.api)


@pytest.mark.parametrize("text", ["", "http://", "ftp://gpu", "gpu:port", "gpu:65536", "http://[::1", "my gpu"])
def test_what_is_no_http_address_is_refused(text):
    with pytest.raises(InvalidUrl, match="expected an address such as"):
        normalize_url(text)


@pytest.mark.parametrize("text", ["http://ann:hunter2@gpu", "hunter2@gpu", "gpu/v1?key=hunter2"])
def test_secrets_are_refused_and_not_quoted(text):
    with pytest.raises(UrlWithSecrets) as raised:
        normalize_url(text)
    assert "hunter2" not in str(raised.value)


@pytest.mark.parametrize(
    ("first", "second", "same"),
    [
        ("http://localhost:8000", "http://127.0.0.1:8000/v1/", True),
        ("http://gpu:12434", "http://gpu:12434/engines/v1", True),
        ("http://GPU:80", "gpu/v3", True),
        ("http://gpu:8000", "http://gpu:8001", False),
        ("http://gpu", "https://gpu", False),
        ("http://gpu/blue/v1", "http://gpu/green/v1", False),
        ("http://localhost.example", "http://127.0.0.1.example", False),
    ],
)
def test_same_server(first, second, same):
    assert is_same_server(first, second) is same
