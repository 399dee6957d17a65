"""Starts simulated engines and gateways as real processes on loopback, and stops them again."""

import contextlib
import json
import os
import random
import re
import signal
import socket
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import httpx
import openai
import psutil
import yaml
from prometheus_client.parser import text_string_to_metric_families

PACELINE = [sys.executable, "-m", "gateway"]
_given_out = set()
http = httpx.Client(timeout=60, trust_env=False, limits=httpx.Limits(max_keepalive_connections=0))


def free_port():
    """From below the range of outgoing connections, one of which could take the port before its server starts."""
    while True:
        port = random.SystemRandom().randrange(10_000, 32_000)
        with socket.socket() as probe, contextlib.suppress(OSError):
            probe.bind(("127.0.0.1", port))
            if port not in _given_out:
                _given_out.add(port)
                return port


def eventually(condition, seconds=30):
    """Waits for `condition()` to be true, and returns what it gave."""
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, f"still false after {seconds} s"
        time.sleep(0.03)
    return result


def config_for(*engines, kind="vllm", **backend_settings):
    """Model `m` with one variant, `base`, on backends `e0`, `e1`, ..."""
    backends = {f"e{n}": {"kind": kind, "url": engine.url, **backend_settings} for n, engine in enumerate(engines)}
    variants = {"base": {"checkpoint": "m", "backends": list(backends)}}
    return {"backends": backends, "models": {"m": {"variants": variants}}}


class Server:
    def __init__(self, command, port, log, env=None):
        self.port, self.url, self.log = port, f"http://127.0.0.1:{port}", log
        with log.open("wb") as out:
            self.process = subprocess.Popen(
                [str(word) for word in command], stdout=out, stderr=out, env=os.environ | (env or {}), process_group=0
            )

    def get(self, path, **options):
        return http.get(self.url + path, **options)

    def post(self, path, body=None, **options):
        return http.post(self.url + path, json=body, **options)

    def connect(self, path, body, headers=None):
        """Sends a request and reads nothing. Closing the socket is the client leaving."""
        content = json.dumps(body).encode()
        fields = {"host": "test", "content-length": len(content), **(headers or {})}
        head = f"POST {path} HTTP/1.1\r\n" + "".join(f"{name}: {value}\r\n" for name, value in fields.items())
        connection = socket.create_connection(("127.0.0.1", self.port))
        connection.sendall(head.encode() + b"\r\n" + content)
        return connection

    def wait(self, path, seconds=180):
        def answers():
            assert self.process.poll() is None, f"{self.process.args} exited:\n{self.log.read_text()[-2000:]}"
            with contextlib.suppress(httpx.TransportError):
                return self.get(path).status_code == 200

        eventually(answers, seconds)
        return self

    def family(self):
        root = psutil.Process(self.process.pid)
        return [root, *root.children(recursive=True)]

    def cpu_s(self):
        return sum(sum(member.cpu_times()[:2]) for member in self.family())

    def rss_mb(self):
        return sum(member.memory_info().rss for member in self.family()) / 2**20

    def peak_rss_mb(self):
        return int(re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{self.process.pid}/status").read_text())[1]) / 1024

    def stop(self):
        if self.process.returncode is None:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(self.process.pid, signal.SIGKILL)
            self.process.wait()


class Engine(Server):
    def set(self, **options):
        self.post("/_set", options)

    def requests(self):
        return self.get("/_log").json()["requests"]


class Gateway(Server):
    def client(self, api_key="none"):
        return openai.OpenAI(base_url=self.url + "/v1", api_key=api_key, max_retries=0, timeout=120)

    def chat(self, content="hello", model="m", headers=None, **fields):
        body = {"model": model, "messages": [{"role": "user", "content": content}], "max_tokens": 4, **fields}
        return self.post("/v1/chat/completions", body, headers=headers)

    def metric(self, name, **labels):
        """The sum of the samples that have these labels."""
        families = text_string_to_metric_families(self.get("/metrics").text)
        samples = [sample for family in families for sample in family.samples if sample.name == name]
        return sum(sample.value for sample in samples if labels.items() <= sample.labels.items())

    def backend(self, name):
        return next(backend for backend in self.get("/admin/backends").json()["backends"] if backend["name"] == name)


class Rig(contextlib.ExitStack):
    def __enter__(self):
        super().__enter__()
        self.folder = Path(self.enter_context(tempfile.TemporaryDirectory()))
        return self

    def start(self, command, port, env=None, kind=Server):
        server = kind(command, port, self.folder / f"{port}.log", env)
        self.callback(server.stop)
        return server

    def write(self, name, text):
        (self.folder / name).write_text(text)
        return self.folder / name

    def engine(self, port=None, **options):
        """Options are those of engine.py."""
        port = port or free_port()
        flags = [f"--{name.replace('_', '-')}={value}" for name, value in ({"log": 1} | options).items()]
        command = [sys.executable, Path(__file__).with_name("engine.py"), "--port", port, *flags]
        return self.start(command, port, kind=Engine).wait("/health")

    def gateway(self, config=None, *flags, port=None, env=None, wait="/health/ready"):
        port = port or free_port()
        if config is not None:
            flags = ("--config", self.write(f"{port}.yaml", yaml.safe_dump(config, sort_keys=False)), *flags)
        return self.start([*PACELINE, "serve", "--port", port, *flags], port, env, Gateway).wait(wait)
