"""What the embedded engine's tests share."""

import asyncio
import base64
import contextlib
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import psutil

from gateway.backends.openvino.backend import OpenVinoBackend
from gateway.config.openvino import OpenVinoBackendConfig

TINY = Path(__file__).parents[1] / "fixtures" / "tiny-qwen35"
DENSE = str(TINY / "dense")
BERT = TINY.parent / "tiny-bert"
REFERENCE = json.loads((TINY / "reference.json").read_text())
EXACT = {"KV_CACHE_PRECISION": "f32", "DYNAMIC_QUANTIZATION_GROUP_SIZE": 0, "INFERENCE_PRECISION_HINT": "f32"}


def embedded(properties=None, **settings):
    return {"kind": "openvino", "properties": {"INFERENCE_NUM_THREADS": 1, **(properties or {})}, **settings}


def model(checkpoint, *backends):
    return {"variants": {"base": {"checkpoint": str(checkpoint), "backends": list(backends)}}}


def create_backend(checkpoint=DENSE, **settings):
    """It serves the checkpoint as `m`."""
    return OpenVinoBackend("cpu", OpenVinoBackendConfig(**embedded(**settings)), {"m": checkpoint})


@contextlib.asynccontextmanager
async def started(checkpoint=DENSE, **settings):
    backend = create_backend(checkpoint, **settings)
    try:
        await backend.start()
        yield backend
    finally:
        await backend.close()


async def status(backend):
    return (await backend.probe()).models["m"]


async def until(condition):
    while not condition():
        await asyncio.sleep(0)


@contextlib.contextmanager
def fast_forward(monkeypatch):
    """Adds an hour to the event loop's clock at each turn, so that limits stay too long to hit healthy work."""
    loop = asyncio.get_running_loop()
    clock = loop.time
    skipped_s = 0

    async def skip():
        nonlocal skipped_s
        while True:
            skipped_s += 3600
            await asyncio.sleep(0)

    monkeypatch.setattr(loop, "time", lambda: clock() + skipped_s)
    skipping = loop.create_task(skip())
    try:
        yield
    finally:
        skipping.cancel()


def data_url(data, header="application/octet-stream"):
    return f"data:{header};base64,{base64.b64encode(data).decode()}"


def part(name):
    """A message part from the name of a fixture's file, or from text."""
    if kind := {".png": "image_url", ".mkv": "video_url"}.get(name[-4:]):
        return {"type": kind, kind: {"url": data_url((TINY / name).read_bytes())}}
    return {"type": "text", "text": name}


def chunks(response):
    assert response.status_code == 200, response.text
    return [json.loads(line[6:]) for line in response.text.split("\n") if line.startswith("data: {")]


def has_ended(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


@contextlib.contextmanager
def web_server(answer):
    """`answer(handler)` returns the status, the headers and the body. The server's `seen` lists the requests."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            server.seen.append((self.path, self.headers["host"]))
            status, headers, body = answer(self)
            self.send_response(status)
            for name, value in headers.items():
                self.send_header(name, value)
            with contextlib.suppress(ConnectionError):
                self.end_headers()
                if self.command == "GET":
                    self.wfile.write(body)

        do_HEAD = do_GET

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.seen, server.url = [], f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()
