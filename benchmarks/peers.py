"""Starts Paceline or a peer in front of simulated engines, with the least a user would write: no weights or limits.

Peers are found on PATH: `smg` and `vllm-router` (from PyPI, in an environment of their own) and `nginx`.
"""

import contextlib
import shutil
from collections.abc import Iterable, Sequence

import httpx

from testbed.servers import EngineProcess, Rig, ServerProcess, config_for, eventually, free_port

_HELLO = {"model": "m", "max_tokens": 1, "messages": [{"role": "user", "content": "hello"}]}


def installed(routers: Iterable[str]) -> list[str]:
    found = []
    for router in routers:
        program = router.partition(":")[0]
        if program == "paceline" or shutil.which(program):
            found.append(router)
        else:
            print(f"{router}: not on PATH, skipped")
    return found


def start_router(rig: Rig, router: str, engines: Sequence[EngineProcess]) -> ServerProcess:
    """`router` is a program, optionally with `:policy`."""
    program, _, policy = router.partition(":")
    if program == "paceline":
        return rig.gateway(config_for(*engines) | {"routing": {"policy": policy or "predicted"}})
    port, urls = free_port(), [engine.url for engine in engines]
    if program == "nginx":
        servers = "".join(f"server {url.removeprefix('http://')};" for url in urls)
        conf = (
            f"daemon off; master_process off; pid {rig.folder}/{port}.pid; error_log stderr;"
            "events {worker_connections 8192;} http {access_log off;"
            f"upstream pool {{{policy + ';' if policy else ''} {servers} keepalive 512;}}"
            f"server {{listen 127.0.0.1:{port}; location / {{proxy_pass http://pool; proxy_http_version 1.1;"
            'proxy_set_header Connection ""; proxy_buffering off;}}}'
        )
        command = ["nginx", "-c", rig.write(f"{port}.conf", conf)]
    else:
        freshest_load = ["--load-monitor-interval", 1]
        command = [program, "launch", "--disable-tokenizer-autoload", *freshest_load] if program == "smg" else [program]
        command += ["--host", "127.0.0.1", "--port", port, "--worker-urls", *urls, "--log-level", "error"]
        command += ["--prometheus-host", "127.0.0.1", "--prometheus-port", free_port()]
        command += ["--policy", policy or "cache_aware"]
    server = rig.start(command, port, {"DO_NOT_TRACK": "1"})

    def serves() -> bool:
        with contextlib.suppress(httpx.TransportError):
            return server.post("/v1/chat/completions", _HELLO).is_success
        return False

    eventually(serves, 120)
    return server
