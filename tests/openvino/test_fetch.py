"""The fetch guard, against servers on loopback and a faked resolver. 127.0.0.1 stands for a host that is allowed."""

import base64
import socket
import ssl
import tracemalloc
from ipaddress import ip_address
from urllib.parse import quote

import pytest
import trustme

from gateway.backends.openvino.media import data_url, fetch
from gateway.config.openvino import MediaLimits
from gateway.errors import ClientError
from tests.openvino.support import web_server

LIMITS = MediaLimits(allow_networks=["127.0.0.1/32"], max_bytes=1000)


@pytest.fixture(autouse=True)
def names(monkeypatch):
    table = {"pictures.test": ["127.0.0.1"], "inside.test": ["127.0.0.2"], "both.test": ["127.0.0.1", "127.0.0.2"]}

    async def resolve(host):
        if host not in table:
            raise socket.gaierror
        return table[host]

    monkeypatch.setattr(fetch, "resolve", resolve)


def answer(request):
    match request.path.split("?to="):
        case ["/moved", target]:
            return 302, {"location": target}, b""
        case ["/loop"]:
            return 302, {"location": "/loop"}, b""
        case ["/announced"]:
            return 200, {"content-length": "1001"}, b""
        case ["/unannounced"]:
            return 200, {}, bytes(1001)
        case ["/missing"]:
            return 404, {}, b""
        case ["/slow"]:
            request.rfile.read()  # until the client leaves
    return 200, {}, b"picture"


@pytest.fixture
def site():
    with web_server(answer) as server:
        server.url = f"http://pictures.test:{server.server_port}"
        yield server


async def test_it_connects_to_the_checked_address_under_the_urls_name(site):
    assert await fetch.download(f"{site.url}/moved?to=/a.png", LIMITS) == b"picture"
    assert site.seen[-1] == ("/a.png", site.url.removeprefix("http://"))


async def test_a_certificate_is_checked_against_the_urls_name(site, monkeypatch):
    authority, server, client = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER), ssl.create_default_context()
    authority.issue_cert("pictures.test").configure_cert(server)
    site.socket = server.wrap_socket(site.socket, server_side=True)
    monkeypatch.setattr(fetch, "_tls", lambda: client)
    url = site.url.replace("http", "https")
    with pytest.raises(ClientError, match="ConnectError"):
        await fetch.download(url, LIMITS)
    authority.configure_trust(client)
    assert await fetch.download(url, LIMITS) == b"picture"


async def test_private_addresses_are_refused_by_default(site):
    with pytest.raises(ClientError, match="allow_networks"):
        await fetch.download(site.url, MediaLimits())
    assert not site.seen


@pytest.mark.parametrize("host", ["inside.test", "both.test"])
async def test_every_redirect_is_checked(site, host):
    with pytest.raises(ClientError, match="private address"):
        await fetch.download(f"{site.url}/moved?to=http://{host}:{site.server_port}/", LIMITS)
    assert len(site.seen) == 1


async def test_local_files_are_never_read(site, tmp_path):
    file = tmp_path / "a.png"
    file.write_bytes(b"picture")
    for url in (str(file), file.as_uri(), f"{site.url}/moved?to={file.as_uri()}"):
        with pytest.raises(ClientError, match="must be a data, http or https URL"):
            await fetch.download(url, LIMITS)


@pytest.mark.parametrize(
    ("path", "reason"),
    [
        ("/announced", "max_bytes"),
        ("/unannounced", "max_bytes"),
        ("/missing", "404"),
        ("/loop", "redirects"),
        ("/moved?to=http://nowhere.test/", "resolved"),
    ],
)
async def test_failures_name_their_cause(site, path, reason):
    with pytest.raises(ClientError, match=reason):
        await fetch.download(site.url + path, LIMITS)


@pytest.mark.parametrize("port", [-1, 0, 65536, 10**30])
async def test_a_port_out_of_range_is_refused(site, port):
    url = f"http://nowhere.test:{port}/"
    for start in (url, f"{site.url}/moved?to={url}"):
        with pytest.raises(ClientError, match="port must be from 1 to 65535"):
            await fetch.download(start, LIMITS)


async def test_a_slow_server_is_given_up_on(site):
    with pytest.raises(ClientError, match="timeout_s"):
        await fetch.download(site.url + "/slow", LIMITS.model_copy(update={"timeout_s": 0.1}))


def test_only_public_addresses_pass():
    private = (
        "10.0.0.1 172.16.0.1 192.168.1.1 169.254.1.1 100.64.0.1 127.0.0.2 0.0.0.0 224.0.0.1 :: ::1 fe80::1 fd00::1"
    )
    disguised = "::ffff:10.0.0.1 ::10.0.0.1 64:ff9b::a00:1 2002:a00:1:: fec0::1"
    assert not [text for text in f"{private} {disguised}".split() if fetch.is_allowed(ip_address(text), LIMITS)]
    assert all(fetch.is_allowed(ip_address(text), LIMITS) for text in ("1.2.3.4", "2600::1", "::ffff:127.0.0.1"))


@pytest.mark.parametrize("text", ["168.63.129.16", "::ffff:168.63.129.16", "64:ff9b::a83f:8110", "2002:a83f:8110::"])
def test_azures_host_address_is_not_public(text):
    assert not fetch.is_allowed(ip_address(text), LIMITS)


@pytest.mark.parametrize(
    "url",
    ["data:image/png;base64,+/8=", "DATA:image/png;name=a.png;BASE64,+/\r\n8", "data:;base64,-_8%3D", "data:,%FB%FF"],
)
def test_data_urls_as_tools_write_them(url):
    assert data_url.read_data_url(url, LIMITS) == b"\xfb\xff"


@pytest.mark.parametrize("url", ["data:image/png", "data:;base64,!!!!", "data:;base64,A", "data:;base64," + "A" * 1400])
def test_bad_data_urls_are_refused(url):
    with pytest.raises(ClientError):
        data_url.read_data_url(url, LIMITS)


@pytest.mark.parametrize(
    "encode",
    [
        lambda data: "data:," + quote(data),
        lambda data: "data:;base64," + base64.encodebytes(data).decode(),
        lambda data: "data:;base64," + quote(base64.encodebytes(data)),
    ],
    ids=["escapes", "base64 in lines", "both"],
)
def test_a_data_url_may_hold_exactly_max_bytes(encode):
    data = bytes(range(256)) * 400
    limits = MediaLimits(max_bytes=len(data))
    assert data_url.read_data_url(encode(data), limits) == data
    with pytest.raises(ClientError, match="max_bytes"):
        data_url.read_data_url(encode(data + b"!"), limits)


@pytest.mark.parametrize("url", ["data:," + "%41" * 1001, "data:;base64," + "A" * 1336], ids=["escapes", "base64"])
def test_a_data_url_that_is_too_long_is_not_decoded(url, monkeypatch):
    monkeypatch.delattr(data_url, "unquote_to_bytes")
    with pytest.raises(ClientError, match="max_bytes"):
        data_url.read_data_url(url, LIMITS)


def test_escapes_are_decoded_in_little_memory():
    url, limits = "data:," + "%41" * 200_000, MediaLimits()
    tracemalloc.start()
    try:
        assert data_url.read_data_url(url, limits) == b"A" * 200_000
        assert tracemalloc.get_traced_memory()[1] < 10 * len(url)
    finally:
        tracemalloc.stop()
