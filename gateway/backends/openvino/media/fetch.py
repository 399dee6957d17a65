"""Gets the bytes behind a media URL. A client's URL must not reach the gateway's own network or files."""

import asyncio
import base64
import binascii
import re
import socket
import ssl
from functools import cache
from ipaddress import IPv4Address, IPv6Address, ip_address, ip_network
from urllib.parse import unquote_to_bytes

import httpx

from gateway.config.openvino import MediaLimits
from gateway.errors import ClientError

MAX_REDIRECTS = 5
_NAT64 = ip_network("64:ff9b::/96")
_AZURE_HOST = IPv4Address("168.63.129.16")  # looks public, but on Azure it is the virtual machine's own host
_PIECE = re.compile(r".{1,16384}[^%]{0,2}", re.DOTALL)  # never ends inside an escape
_URL_SAFE = bytes.maketrans(b"-_", b"+/")


def read_data_url(url: str, limits: MediaLimits) -> bytes:
    header, comma, payload = url.partition(",")
    if not comma:
        raise ClientError("its data URL has no comma before the data")
    is_base64 = header.rstrip().lower().endswith(";base64")
    _require_size(_least_bytes(payload, is_base64), limits)
    # In pieces, since `unquote_to_bytes` takes over 200 bytes of memory for each escape.
    data = b"".join(unquote_to_bytes(piece[0]) for piece in _PIECE.finditer(payload))
    if is_base64:
        try:
            data = data.translate(_URL_SAFE, delete=b" \t\r\n").rstrip(b"=")
            data = base64.b64decode(data + b"=" * (-len(data) % 4), validate=True)
        except binascii.Error:
            raise ClientError("its data URL is not valid base64") from None
    _require_size(len(data), limits)
    return data


def _least_bytes(payload: str, is_base64: bool) -> int:
    escapes = payload.count("%")
    if not is_base64:
        return len(payload) - 2 * escapes
    filler = sum(map(payload.count, " \t\r\n=")) + 3 * escapes  # any escape may stand for filler
    return (len(payload) - filler) * 3 // 4


async def download(url: str, limits: MediaLimits) -> bytes:
    try:
        async with asyncio.timeout(limits.timeout_s):
            target = httpx.URL(url)
            for _ in range(MAX_REDIRECTS + 1):
                result = await _get(target, limits)
                if isinstance(result, bytes):
                    return result
                target = result
    except TimeoutError:
        raise ClientError(f"fetching it took over {limits.timeout_s:g} s (`media.timeout_s`)") from None
    except (httpx.InvalidURL, ValueError):
        raise ClientError("its URL is not valid") from None
    except socket.gaierror:
        raise ClientError("its host name could not be resolved") from None
    except (httpx.HTTPError, OSError) as error:
        raise ClientError(f"fetching it failed ({type(error).__name__})") from None
    raise ClientError(f"its URL redirects more than {MAX_REDIRECTS} times")


async def _get(url: httpx.URL, limits: MediaLimits) -> bytes | httpx.URL:
    """The body, or where the server redirects to."""
    if url.scheme not in ("http", "https") or not url.host:
        raise ClientError("its URL must be a data, http or https URL")
    if url.port is not None and not 1 <= url.port <= 65535:
        raise ClientError("its URL's port must be from 1 to 65535")
    host = url.raw_host.decode()
    addresses = await resolve(host)
    if not all(is_allowed(ip_address(address), limits) for address in addresses):
        raise ClientError("its URL leads to a private address, which `media.allow_networks` does not list")
    *others, last = addresses
    for address in others:
        try:
            return await _get_from(address, url, limits, connect_s=limits.timeout_s / 3)
        except (httpx.ConnectError, httpx.ConnectTimeout):
            continue
    return await _get_from(last, url, limits, connect_s=None)


async def _get_from(address: str, url: httpx.URL, limits: MediaLimits, connect_s: float | None) -> bytes | httpx.URL:
    """Connects to the address that was checked, since a second look-up could give another."""
    headers = {"host": url.netloc.decode(), "accept-encoding": "identity", "user-agent": "paceline"}
    timeout = httpx.Timeout(None, connect=connect_s)
    async with (
        httpx.AsyncClient(verify=await asyncio.to_thread(_tls), trust_env=False, timeout=timeout) as client,
        client.stream(
            "GET", url.copy_with(host=address), headers=headers, extensions={"sni_hostname": url.raw_host.decode()}
        ) as response,
    ):
        if response.has_redirect_location:
            return url.join(response.headers["location"])
        if response.status_code != 200:
            raise ClientError(f"its URL answered {response.status_code}")
        _require_size(int(response.headers.get("content-length", 0)), limits)
        body = bytearray()
        async for piece in response.aiter_raw():  # never inflated, so the cap holds
            body += piece
            _require_size(len(body), limits)
        return bytes(body)


async def resolve(host: str) -> list[str]:
    found = await asyncio.get_running_loop().getaddrinfo(host, None, type=socket.SOCK_STREAM)
    return list(dict.fromkeys(str(entry[4][0]) for entry in found))


def is_allowed(address: IPv4Address | IPv6Address, limits: MediaLimits) -> bool:
    if isinstance(address, IPv6Address):  # it may be an IPv4 address in disguise
        translated = IPv4Address(address.packed[-4:]) if address in _NAT64 else None
        address = address.ipv4_mapped or address.sixtofour or translated or address
    special = address.is_multicast or address.is_reserved or getattr(address, "is_site_local", False)
    public = address.is_global and not special and address != _AZURE_HOST
    return public or any(address in network for network in limits.allow_networks)


def _require_size(size_bytes: int, limits: MediaLimits) -> None:
    if size_bytes > limits.max_bytes:
        raise ClientError(f"it is larger than {limits.max_bytes} bytes (`media.max_bytes`)")


@cache
def _tls() -> ssl.SSLContext:
    return httpx.create_ssl_context()
