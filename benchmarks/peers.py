"""Starts Paceline or a peer in front of simulated engines, with the least a user would write: no weights or limits.

A router is named `PROGRAM` or `PROGRAM:POLICY`. Peers are found on PATH: `smg` and `vllm-router` (from PyPI, in an
environment of their own) and `nginx`. `paceline:PATH`, with a slash in the path, is another Paceline: either a
checkout, which runs on this environment's packages, or the `paceline` command of another install. `replicas:N`
is N Pacelines that share nothing, behind round-robin nginx. `scorer` is the proxy in benchmarks/scorer.
"""

import shutil
import sys
from collections.abc import Iterable, Sequence
from pathlib import Path

import httpx

from testbed.servers import ROOT, EngineProcess, GatewayProcess, Rig, ServerProcess, config_for, eventually, free_port

_HELLO = {"model": "m", "max_tokens": 1, "messages": [{"role": "user", "content": "hello"}]}


def program_of(router: str) -> str:
    program, _, _ = router.partition(":")
    return program


def is_ours(router: str) -> bool:
    return program_of(router) in ("paceline", "replicas")


def installed(routers: Iterable[str]) -> list[str]:
    found = []
    for router in routers:
        program = "nginx" if program_of(router) == "replicas" else program_of(router)
        if program in ("paceline", "scorer") or shutil.which(program):
            found.append(router)
        else:
            print(f"{router}: {program} is not on PATH, skipped")
    return found


def start_router(rig: Rig, router: str, engines: Sequence[EngineProcess]) -> ServerProcess:
    program, _, choice = router.partition(":")
    if program == "paceline" and "/" in choice:
        return _start_other_paceline(rig, Path(choice).expanduser().absolute(), engines)
    if program == "paceline":
        return rig.gateway(config_for(*engines) | {"routing": {"policy": choice or "predicted"}})

    port = free_port()
    if program == "nginx":
        command = nginx_command(rig, port, _nginx_balancer(port, choice, engines))
    elif program == "replicas":
        gateways = [rig.gateway(config_for(*engines)) for _ in range(int(choice or 2))]
        command = nginx_command(rig, port, _nginx_balancer(port, "", gateways))
    elif program == "scorer":
        command = [sys.executable, "-m", "benchmarks.scorer.proxy", "--port", port, *(one.url for one in engines)]
    else:
        command = _rust_router_command(program, port, choice or "cache_aware", engines)
    server = rig.start_as(ServerProcess, command, port, {"DO_NOT_TRACK": "1"}, cwd=ROOT)
    eventually(lambda: _serves(server), 120)
    return server


def _start_other_paceline(rig: Rig, path: Path, engines: Sequence[EngineProcess]) -> GatewayProcess:
    config = config_for(*engines)
    if path.is_file():
        return rig.gateway(config, program=[path], env={"PYTHONPATH": ""})
    # Without this check, Python would fall back on the installed package, and this Paceline would be measured twice.
    if not (path / "gateway" / "__main__.py").is_file():
        sys.exit(f"{path} is neither a checkout of Paceline nor a `paceline` command.")
    return rig.gateway(config, cwd=path, env={"PYTHONPATH": str(path)})


def nginx_command(rig: Rig, port: int, http_block: str) -> list[object]:
    """Runs nginx as one process in the foreground, with all its files in the rig's folder."""
    spools = ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")  # Only root may write to their usual place.
    temp_paths = "\n".join(f"{name}_temp_path {rig.folder};" for name in spools)
    config = f"""
        daemon off;
        master_process off;
        pid {rig.folder}/{port}.pid;
        error_log stderr;
        events {{ worker_connections 8192; }}
        http {{
            access_log off;
            {temp_paths}
            {http_block}
        }}
    """
    return ["nginx", "-c", rig.write(f"{port}.conf", config)]


def _nginx_balancer(port: int, policy: str, upstreams: Sequence[ServerProcess]) -> str:
    method = f"{policy};" if policy else ""
    servers = "\n".join(f"server 127.0.0.1:{upstream.port};" for upstream in upstreams)
    return f"""
        upstream pool {{
            {method}
            {servers}
            keepalive 512;
        }}
        server {{
            listen 127.0.0.1:{port};
            client_body_buffer_size 256k;
            location / {{
                proxy_pass http://pool;
                proxy_http_version 1.1;
                proxy_set_header Connection "";
                proxy_buffering off;
                client_body_buffer_size 1m;
            }}
        }}
    """


def _rust_router_command(program: str, port: int, policy: str, engines: Sequence[EngineProcess]) -> list[object]:
    """`smg` and `vllm-router` share these flags."""
    command: list[object] = [program]
    if program == "smg":
        command += ["launch", "--disable-tokenizer-autoload"]
        # This interval gives the router the freshest view of the engines' load that it can have.
        command += ["--load-monitor-interval", 1]
    command += ["--host", "127.0.0.1", "--port", port]
    command += ["--worker-urls", *(engine.url for engine in engines)]
    command += ["--log-level", "error"]
    command += ["--prometheus-host", "127.0.0.1", "--prometheus-port", free_port()]
    command += ["--policy", policy]
    return command


def _serves(server: ServerProcess) -> bool:
    try:
        return server.post("/v1/chat/completions", _HELLO).is_success
    except httpx.TransportError:
        return False
