"""Plays back what real engines answered, and records it: `make test-engines RECORD=1`.

A recording has one exchange a line. It is as the engine sent it, except that install folders read /opt/engines, and a
metrics page keeps only its gauges. Those with a suffix were taken apart from the suite, with the engine in the state
that the suffix names. `-under-load` is with six streams open.
"""

import json
import os
import re
from pathlib import Path

from testbed.servers import http
from tests.support.fakes.server import Fake, Reply, as_json

FOLDER = Path(__file__).parents[2] / "fixtures" / "recordings"
_DECIDING_FIELDS = ("messages", "prompt", "stream", "max_tokens", "temperature", "n", "stop", "logprobs", "options")
_PASSED_HEADERS = ("x-preload-only",)


def summary(request):
    """What tells one request of the suite from another."""
    body = request.body
    fields = {name: str(body[name])[:200] for name in _DECIDING_FIELDS if body.get(name)}
    fields |= {name: True for name in ("tool_choice", "response_format", "format") if body.get(name)}
    fields |= {name: True for name in _PASSED_HEADERS if name in request.headers}
    return f"{request.method} {request.path} {fields or ''}".strip()


class Recorded(Fake):
    def __init__(self, *names):
        """Later recordings overrule earlier ones."""
        super().__init__()
        lines = [line for name in names for line in (FOLDER / f"{name}.jsonl").read_text().splitlines()]
        self._exchanges = {exchange["request"]: exchange for exchange in map(json.loads, lines)}

    def recorded(self, path):
        """The JSON that a GET gave."""
        return json.loads(self._exchanges[f"GET {path}"]["body"])

    def answer(self, request):
        if exchange := self._exchanges.get(summary(request)):
            return _reply(exchange)
        return as_json(
            {"error": f"Nothing was recorded for {summary(request)}"}, 404 if request.method == "GET" else 418
        )


class Recorder(Fake):
    def __init__(self, name, engine_url):
        super().__init__()
        self._path, self._engine_url, self._exchanges = FOLDER / f"{name}.jsonl", engine_url, {}

    def __exit__(self, *_):
        super().__exit__()
        self._path.write_text("".join(json.dumps(self._exchanges[key]) + "\n" for key in sorted(self._exchanges)))

    def answer(self, request):
        url = self._engine_url + request.path
        headers = {
            name: request.headers[name] for name in ("content-type", *_PASSED_HEADERS) if name in request.headers
        }
        reply = http.request(request.method, url, content=request.raw, headers=headers, timeout=300)
        body = reply.text.replace(os.environ.get("ENGINES_HOME") or str(Path.home() / ".cache/engines"), "/opt/engines")
        if request.path == "/metrics":
            body = only_gauges(body)
        exchange = {
            "request": summary(request),
            "status": reply.status_code,
            "content_type": reply.headers.get("content-type", "text/plain"),
            "body": body,
        }
        self._exchanges.setdefault(exchange["request"], exchange)
        return _reply(exchange)


def only_gauges(page):
    gauges = {name for name in re.findall(r"# TYPE (\S+) gauge", page) if not name.endswith(("_created", "_info"))}
    return "".join(line for line in page.splitlines(keepends=True) if re.split(r"[{ ]", line)[0] in gauges)


def _reply(exchange):
    body = exchange["body"].encode()
    if re.search("event-stream|ndjson", exchange["content_type"]):
        body = [body[at : at + 97] for at in range(0, len(body), 97)]  # so that reads end in the middle of events
    return Reply(body, exchange["status"], exchange["content_type"])
