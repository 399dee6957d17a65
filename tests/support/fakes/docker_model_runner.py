"""Docker Model Runner's recorded answers, with the state that a test must vary: what is pulled, and what is loaded."""

import hashlib
import re
import threading
from dataclasses import replace

from tests.support.fakes.recorded import Recorded
from tests.support.fakes.server import as_json, as_text


def stored_name(name):
    name = re.sub(r"^hf\.co/", "huggingface.co/", name.removeprefix("docker.io/"))
    repository, tag = re.fullmatch(r"(.*?)(?::([^/:]+))?", name).groups()
    return f"{repository if '/' in repository else 'ai/' + repository}".lower() + f":{tag or 'latest'}"


def digest(tags):
    return f"sha256:{hashlib.sha256(tags[0].encode()).hexdigest()}"


class DockerModelRunner(Recorded):
    def __init__(self, *pulled):
        """Each pulled model is a list of its tags."""
        super().__init__("docker-model-runner", "docker-model-runner-cold", "docker-model-runner-other-tag")
        self.pulled = list(pulled)
        self.runners = {}  # from the spelling that loaded a model to whether it is still loading
        self.inner_engine = "llama.cpp"
        self.killed_loads = 0
        self.load_may_finish = threading.Event()
        self.load_may_finish.set()

    def answer(self, request):
        path = re.sub(r"^(/engines(/llama\.cpp|/vllm)?)?/v1/", "/engines/v1/", request.path)
        if path == "/models":
            [stored] = self.recorded(path)
            return as_json([stored | {"id": digest(tags), "tags": list(map(_listed, tags))} for tags in self.pulled])
        if path == "/engines/ps":
            [runner] = self.recorded(path)
            runner["backend_name"] = self.inner_engine
            return as_json([runner | {"model_name": name, "loading": on} for name, on in self.runners.items()])
        if path == "/engines/v1/models":
            return as_json({"object": "list", "data": [self._card(tags) for tags in self.pulled]})
        if path.startswith("/engines/v1/"):
            return self._for_model(replace(request, path=path))
        return super().answer(request)

    def _for_model(self, request):
        if len(request.raw) > 10 * 2**20:
            return as_text("request too large\n", 400)
        name = request.body.get("model") or request.path.removeprefix("/engines/v1/models/")
        tags = next((tags for tags in self.pulled if stored_name(name) in tags or name == digest(tags)), None)
        if tags is None:
            return super().answer(
                replace(request, method="GET", path="/engines/v1/models/ai/qwen3", raw=b"", headers={})
            )
        if request.method == "GET":
            return as_json(self._card(tags))
        loaded_as = next((spelling for spelling in self.runners if stored_name(spelling) in tags), name)
        return super().answer(request) if self._load(loaded_as, request) else None

    def _load(self, name, request):
        while self.runners.setdefault(name, True) and not self.load_may_finish.wait(0.01):
            if request.abandoned:
                del self.runners[name]
                self.killed_loads += 1
                return False
        self.runners[name] = False
        return True

    def _card(self, tags):
        [card] = self.recorded("/engines/v1/models")["data"]
        return card | {"id": _listed(tags[0])}


def _listed(tag):
    return f"docker.io/{tag}" if tag.startswith("ai/") else tag
