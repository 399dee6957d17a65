"""A stand-in for a child process, so that the gateway's side is tested without OpenVINO."""

import asyncio

from gateway.backends.openvino.messages import Loaded, LoadPlan
from gateway.backends.openvino.process.child import Child

PLAN = LoadPlan(
    device="CPU",
    context=4096,
    inputs=frozenset({"text"}),
    weights_bytes=2**20,
    cache_bytes=2**20,
    device_bytes=None,
    discrete=False,
    warnings=[],
)
LOADED = Loaded(plan=PLAN, path="model", tool_form="json", image_budget=None, video_budget=None)


class ScriptedChild:
    """Gives its answers in order, raises those that are exceptions, and then is silent."""

    pid = None

    def __init__(self, *answers):
        self.alive = True
        self.sent = []
        self._answers = asyncio.Queue()
        self.say(*answers)

    def say(self, *answers):
        for answer in answers:
            self._answers.put_nowait(answer)

    def send(self, message):
        self.sent.append(message)

    async def receive(self):
        answer = await self._answers.get()
        if isinstance(answer, Exception):
            raise answer
        return answer

    def kill(self):
        self.alive = False

    async def close(self):
        self.kill()


def spawn_in_turn(monkeypatch, *children):
    """An exception among the children is raised in place of starting one. Any further children stay silent."""
    remaining = iter(children)

    async def spawn(*_):
        child = next(remaining, ScriptedChild())
        if isinstance(child, Exception):
            raise child
        return child

    monkeypatch.setattr(Child, "spawn", spawn)
