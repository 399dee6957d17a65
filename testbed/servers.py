"""Starts simulated engines and gateways as real processes on loopback, and stops them again."""

import contextlib
import json
import os
import random
import signal
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, Self, TypeVar

import httpx
import psutil
import yaml
from prometheus_client.parser import text_string_to_metric_families

ROOT = Path(__file__).parents[1]
PACELINE = [sys.executable, "-m", "gateway"]
# Outgoing connections get higher ports, and one of them could take such a port before its server has started.
_PORTS = range(10_000, 32_000)
_SHORTEST_PAUSE_S = 0.002
_LONGEST_PAUSE_S = 0.05

http = httpx.Client(timeout=60, trust_env=False, limits=httpx.Limits(max_keepalive_connections=0))
_ports_given_out: set[int] = set()

_Value = TypeVar("_Value")
_Process = TypeVar("_Process", bound="ServerProcess")


def free_port() -> int:
    while True:
        port = random.SystemRandom().choice(_PORTS)
        if port not in _ports_given_out and _can_bind(port):
            _ports_given_out.add(port)
            return port


def _can_bind(port: int) -> bool:
    with socket.socket() as probe:
        try:
            probe.bind(("127.0.0.1", port))
        except OSError:
            return False
    return True


def eventually(condition: Callable[[], _Value], seconds: float = 30) -> _Value:
    """Waits for `condition()` to be true, and returns what it gave. It asks less often the longer it has waited."""
    deadline = time.monotonic() + seconds
    pause_s = _SHORTEST_PAUSE_S
    while not (result := condition()):
        assert time.monotonic() < deadline, f"still false after {seconds} s"
        time.sleep(pause_s)
        pause_s = min(pause_s * 1.3, _LONGEST_PAUSE_S)
    return result


class ServerProcess:
    """A program that listens on `port`, in a process group of its own. All its output goes to `log`."""

    def __init__(
        self,
        command: Sequence[object],
        port: int,
        log: Path,
        env: Mapping[str, str] | None = None,
        cwd: Path | None = None,
    ) -> None:
        self.port = port
        self.url = f"http://127.0.0.1:{port}"
        self.log = log
        words = [str(word) for word in command]
        with log.open("wb") as output:
            self.process = subprocess.Popen(
                words, stdout=output, stderr=output, env={**os.environ, **(env or {})}, cwd=cwd, process_group=0
            )

    def get(self, path: str, **options: Any) -> httpx.Response:
        return http.get(self.url + path, **options)

    def post(self, path: str, body: Any = None, **options: Any) -> httpx.Response:
        return http.post(self.url + path, json=body, **options)

    def connect(self, path: str, body: Any, headers: Mapping[str, str] | None = None) -> socket.socket:
        """Sends a request and reads nothing. Closing the socket is the client leaving."""
        content = json.dumps(body).encode()
        fields = {"host": "test", "content-length": len(content), **(headers or {})}
        head = f"POST {path} HTTP/1.1\r\n" + "".join(f"{name}: {value}\r\n" for name, value in fields.items())
        connection = socket.create_connection(("127.0.0.1", self.port))
        connection.sendall(head.encode() + b"\r\n" + content)
        return connection

    def wait(self, path: str, seconds: float = 180) -> Self:
        """Returns when `path` answers 200."""

        def answers() -> bool:
            assert self.process.poll() is None, f"{self.process.args!r} exited:\n{self.log.read_text()[-2000:]}"
            try:
                return self.get(path).status_code == 200
            except httpx.TransportError:
                return False

        eventually(answers, seconds)
        return self

    def family(self) -> list[psutil.Process]:
        """The process itself, then all its descendants."""
        root = psutil.Process(self.process.pid)
        return [root, *root.children(recursive=True)]

    def cpu_s(self) -> float:
        times = [member.cpu_times() for member in self.family()]
        return sum(each.user + each.system for each in times)

    def rss_mb(self) -> float:
        return sum(member.memory_info().rss for member in self.family()) / 2**20

    def peak_rss_mb(self) -> float:
        """Of the process alone, on Linux."""
        lines = Path(f"/proc/{self.process.pid}/status").read_text().splitlines()
        [line] = [line for line in lines if line.startswith("VmHWM:")]
        return int(line.removeprefix("VmHWM:").removesuffix("kB")) / 1024

    def stop(self) -> None:
        if self.process.returncode is None:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(self.process.pid, signal.SIGKILL)
            self.process.wait()


class EngineProcess(ServerProcess):
    def set(self, **options: Any) -> None:
        self.post("/_set", options)

    def requests(self) -> list[dict[str, Any]]:
        return list(self.get("/_log").json()["requests"])

    def open_requests(self) -> int:
        return int(self.get("/_log").json()["open"])

    def peak_open_requests(self) -> int:
        return int(self.get("/_log").json()["peak"])


class GatewayProcess(ServerProcess):
    def client(self, api_key: str = "none") -> Any:
        """A client of OpenAI's SDK."""
        import openai  # It takes longer to import than a gateway takes to start, and few callers need it.

        return openai.OpenAI(base_url=self.url + "/v1", api_key=api_key, max_retries=0, timeout=120)

    def chat(
        self, content: Any = "hello", model: str = "m", headers: Mapping[str, str] | None = None, **fields: Any
    ) -> httpx.Response:
        body = {"model": model, "messages": [{"role": "user", "content": content}], "max_tokens": 4, **fields}
        return self.post("/v1/chat/completions", body, headers=headers)

    def metric(self, name: str, **labels: str) -> float:
        """The sum of the samples that have these labels."""
        # Parsing the whole page would take most of the time of a test that polls a metric.
        lines = self.get("/metrics").text.splitlines(keepends=True)
        own_lines = "".join(line for line in lines if line.startswith((f"{name}{{", f"{name} ")))
        samples = [sample for family in text_string_to_metric_families(own_lines) for sample in family.samples]
        return sum(sample.value for sample in samples if labels.items() <= sample.labels.items())

    def backend(self, name: str) -> dict[str, Any]:
        backends: list[dict[str, Any]] = self.get("/admin/backends").json()["backends"]
        return next(backend for backend in backends if backend["name"] == name)


def config_for(*engines: ServerProcess, kind: str = "vllm", **backend_settings: Any) -> dict[str, Any]:
    """Model `m` with one variant, `base`, on backends `e0`, `e1`, ..."""
    backends = {f"e{n}": {"kind": kind, "url": engine.url, **backend_settings} for n, engine in enumerate(engines)}
    variants = {"base": {"checkpoint": "m", "backends": list(backends)}}
    return {"backends": backends, "models": {"m": {"variants": variants}}}


class Rig(contextlib.ExitStack):
    """A temporary folder with the processes that were started in it. Leaving it kills them and removes it."""

    def __enter__(self) -> Self:
        super().__enter__()
        self.folder = Path(self.enter_context(tempfile.TemporaryDirectory()))
        return self

    def write(self, name: str, text: str) -> Path:
        path = self.folder / name
        path.write_text(text)
        return path

    def start(self, command: Sequence[object], port: int, env: Mapping[str, str] | None = None) -> ServerProcess:
        """Starts any program, and does not wait for it."""
        return self.start_as(ServerProcess, command, port, env)

    def start_as(
        self,
        kind: type[_Process],
        command: Sequence[object],
        port: int,
        env: Mapping[str, str] | None = None,
        cwd: Path | None = None,
    ) -> _Process:
        """Each process gets an empty state folder, so that no gateway learns from another, or from the user's own."""
        env = {"XDG_STATE_HOME": tempfile.mkdtemp(dir=self.folder), **(env or {})}
        server = kind(command, port, self.folder / f"{port}.log", env, cwd)
        self.callback(server.stop)
        return server

    def engine(self, port: int | None = None, **options: Any) -> EngineProcess:
        """The options are those of `EngineOptions`, except that the log is on by default."""
        port = port or free_port()
        options.setdefault("log", 1)
        flags = [f"--{name.replace('_', '-')}={value}" for name, value in options.items()]
        command = [sys.executable, "-m", "testbed.engine_server", "--port", port, *flags]
        return self.start_as(EngineProcess, command, port, cwd=ROOT).wait("/health")

    def gateway(
        self,
        config: Mapping[str, Any] | None = None,
        *flags: object,
        port: int | None = None,
        env: Mapping[str, str] | None = None,
        wait: str = "/health/ready",
        program: Sequence[object] = PACELINE,
        cwd: Path | None = None,
    ) -> GatewayProcess:
        port = port or free_port()
        command = [*program, "serve", "--port", port]
        if config is not None:
            command += ["--config", self.write(f"{port}.yaml", yaml.safe_dump(config, sort_keys=False))]
        return self.start_as(GatewayProcess, [*command, *flags], port, env, cwd).wait(wait)

    def config_file(self, gateway: GatewayProcess) -> Path:
        """Where `gateway` reads its config from on a reload."""
        return self.folder / f"{gateway.port}.yaml"
