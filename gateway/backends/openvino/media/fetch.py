"""Downloads a media file. A client's URL must not reach the gateway's own network or files."""

import asyncio
import socket
import ssl
from functools import cache
from ipaddress import IPv4Address, IPv6Address, ip_address, ip_network

import httpx

from gateway.backends.openvino.media.limits import require_file_size
from gateway.config.openvino import MediaLimits
from gateway.errors import ClientError

MAX_REDIRECTS = 5
_CONNECT_SHARE = 1 / 3
_NAT64 = ip_network("64:ff9b::/96")
# This address looks public, but on Azure it is the virtual machine's own host.
_AZURE_HOST = IPv4Address("168.63.129.16")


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
    addresses = await resolve(url.raw_host.decode())
    if not all(is_allowed(ip_address(address), limits) for address in addresses):
        raise ClientError("its URL leads to a private address, which `media.allow_networks` does not list")
    # An address that does not answer may take a share of the time. The last one has all that is left.
    *others, last = addresses
    for address in others:
        try:
            return await _get_from(address, url, limits, connect_s=limits.timeout_s * _CONNECT_SHARE)
        except (httpx.ConnectError, httpx.ConnectTimeout):
            continue
    return await _get_from(last, url, limits, connect_s=None)


async def _get_from(address: str, url: httpx.URL, limits: MediaLimits, connect_s: float | None) -> bytes | httpx.URL:
    """Connects to the address that was checked, since a second look-up could give another."""
    headers = {"host": url.netloc.decode(), "accept-encoding": "identity", "user-agent": "paceline"}
    extensions = {"sni_hostname": url.raw_host.decode()}
    timeout = httpx.Timeout(None, connect=connect_s)
    tls = await asyncio.to_thread(_tls)
    async with (
        httpx.AsyncClient(verify=tls, trust_env=False, timeout=timeout) as client,
        client.stream("GET", url.copy_with(host=address), headers=headers, extensions=extensions) as response,
    ):
        if response.has_redirect_location:
            return url.join(response.headers["location"])
        if response.status_code != 200:
            raise ClientError(f"its URL answered {response.status_code}")
        require_file_size(int(response.headers.get("content-length", 0)), limits)
        body = bytearray()
        async for piece in response.aiter_raw():  # It is never decompressed, so the limit holds.
            body += piece
            require_file_size(len(body), limits)
        return bytes(body)


async def resolve(host: str) -> list[str]:
    """The host's addresses, each once, in the resolver's order of preference."""
    found = await asyncio.get_running_loop().getaddrinfo(host, None, type=socket.SOCK_STREAM)
    addresses = [str(address) for *_, (address, *_) in found]
    return list(dict.fromkeys(addresses))


def is_allowed(address: IPv4Address | IPv6Address, limits: MediaLimits) -> bool:
    if isinstance(address, IPv6Address):
        address = _unwrapped(address)
    return _is_public(address) or any(address in network for network in limits.allow_networks)


def _unwrapped(address: IPv6Address) -> IPv4Address | IPv6Address:
    """The IPv4 address that an IPv6 address leads to, if it holds one."""
    if address.ipv4_mapped is not None:
        return address.ipv4_mapped
    if address.sixtofour is not None:
        return address.sixtofour
    if address in _NAT64:
        return IPv4Address(address.packed[-4:])
    return address


def _is_public(address: IPv4Address | IPv6Address) -> bool:
    if address.is_multicast or address.is_reserved or address == _AZURE_HOST:
        return False
    if isinstance(address, IPv6Address) and address.is_site_local:
        return False
    return address.is_global


@cache
def _tls() -> ssl.SSLContext:
    """Reading the certificates is slow, so it is done once, and off the event loop."""
    return httpx.create_ssl_context()
