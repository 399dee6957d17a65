"""Docker Model Runner 1.2 as its source reads, around a recording of the llama-server that it would start."""

import re
import threading
from dataclasses import replace

from tests.support.fakes.recorded import Recorded
from tests.support.fakes.server import as_json, as_text


def stored_name(name):
    repository, tag = re.fullmatch(r"(.*?)(?::([^/:]+))?", re.sub(r"^hf\.co/", "huggingface.co/", name)).groups()
    return f"{repository if '/' in repository else 'ai/' + repository}".lower() + f":{tag or 'latest'}"


class DockerModelRunner(Recorded):
    def __init__(self, *pulled):
        """Each pulled model is a list of its tags."""
        super().__init__("llamacpp")
        self.pulled = list(pulled)
        self.runners = {}  # from the spelling that loaded a model to whether it is still loading
        self.killed_loads = 0
        self.load_may_finish = threading.Event()
        self.load_may_finish.set()

    def answer(self, request):
        if route := re.fullmatch(r"(?:/engines(?:/llama\.cpp|/vllm)?)?(/v1/.*)", request.path):
            return self._openai(replace(request, path=route[1]))
        match request.path:
            case "/version":
                return as_json({"version": "v1.2.6"})
            case "/engines/ps":
                runners = [
                    {"model_name": name} | ({"loading": True} if on else {}) for name, on in self.runners.items()
                ]
                return as_json([{"backend_name": "llama.cpp", "mode": "completion", **one} for one in runners])
            case "/metrics" if not (loaded := [name for name, loading in self.runners.items() if not loading]):
                return as_text("# No active runners\n")
            case "/metrics":
                samples = [line.split() for line in super().answer(request).body.decode().splitlines()]
                labels = [f'{{backend="llama.cpp",mode="completion",model="{name}"}}' for name in loaded]
                return as_text("".join(f"{name}{label} {value}\n" for name, value in samples for label in labels))
        return as_text("not found\n", 404)

    def _openai(self, request):
        if request.path == "/v1/models":
            return as_json({"object": "list", "data": [_card(tags) for tags in self.pulled]})
        if len(request.raw) > 10 * 2**20:
            return as_text("request too large\n", 400)
        name = request.body.get("model") or request.path.removeprefix("/v1/models/")
        tags = next((tags for tags in self.pulled if stored_name(name) in tags), None)
        if tags is None:
            return as_text("error while getting model: model not found\n", 404)
        if request.method == "GET":
            return as_json(_card(tags))
        if not self._load(name, request):
            return None
        if request.headers.get("x-preload-only") == "true":
            return as_text("")
        if media := re.search(r"'type': '(image|video)_url'", str(request.body)):  # llama-server without a projector
            return as_json({"error": {"code": 500, "message": f"{media[1]} input is not supported"}}, 500)
        return super().answer(request)

    def _load(self, name, request):
        while self.runners.setdefault(name, True) and not self.load_may_finish.wait(0.01):
            if request.abandoned:
                del self.runners[name]
                self.killed_loads += 1
                return False
        self.runners[name] = False
        return True


def _card(tags):
    listed = f"docker.io/{tags[0]}" if tags[0].startswith("ai/") else tags[0]
    return {"id": listed, "object": "model", "owned_by": "docker", "dmr": {"context_window": 2048}}
