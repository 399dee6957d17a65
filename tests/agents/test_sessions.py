"""The real Claude Code, Codex and opencode, through a gateway, on a scripted text-only model with a 32k context.

`make test-agents` installs them, and names their folder in AGENT_PROGRAMS.
"""

import json
import os
import re
import shutil
from pathlib import Path

import pytest

from testbed.servers import ROOT, config_for
from tests.agents.programs import KEY, ClaudeCode, Codex, Opencode
from tests.support.fakes.server import Fake
from tests.support.fakes.strict import StrictEngine, prompt_tokens

PROGRAMS = os.environ.get("AGENT_PROGRAMS")
pytestmark = [pytest.mark.skipif(not PROGRAMS, reason="`make test-agents` runs these"), pytest.mark.timeout(900)]

FINISHED = "Every step is done."
SUMMARY = "The work so far was a few numbered steps."
ASKS_FOR_SUMMARY = re.compile(r"create a (detailed|handoff) summary", re.IGNORECASE)
# The names of each agent's tools, and of the argument that matters.
TOOLS = {
    "shell": {"Bash": "command", "bash": "command", "exec_command": "cmd"},
    "look": {"Read": "file_path", "read": "filePath", "view_image": "path"},
}


class ScriptedModel(StrictEngine):
    """It makes the calls in `steps`, one a turn, and writes a summary when it is asked for one."""

    def __init__(self):
        super().__init__()
        self.steps = []

    def speak(self, body):
        offered = {tool["function"]["name"]: tool["function"] for tool in body.get("tools", ())}
        if not offered or ASKS_FOR_SUMMARY.search(json.dumps(body["messages"][-1])):
            return {"content": f"<summary>{SUMMARY}</summary>"}
        if not self.steps:
            return {"content": FINISHED}
        kind, value = self.steps.pop(0)
        [name] = offered.keys() & TOOLS[kind].keys()
        arguments = dict.fromkeys(offered[name]["parameters"]["required"], "A step") | {TOOLS[kind][name]: value}
        call = {"index": 0, "id": "call_0", "function": {"name": name, "arguments": json.dumps(arguments)}}
        return {"reasoning": "One more step.", "tool_calls": [call]}


@pytest.fixture
def model():
    with ScriptedModel() as model:
        yield model


@pytest.fixture
def agent(request, rig, model):
    config = config_for(model) | {"server": {"api_keys": [KEY]}}
    config["models"]["m"]["aliases"] = ["claude-*"]
    with Fake() as dead_end:
        yield request.param(Path(PROGRAMS).resolve(), rig.folder, rig.gateway(config).url, dead_end.url)


def long_steps():
    """Their results add up to about 31,000 tokens, and an agent's own prompt and tools take over 7,000."""
    return [("shell", f"seq {n}000000 {n}001100") for n in range(1, 13)]


def assert_finished_on_a_summary(done, model):
    assert FINISHED in done.stdout, done.stdout + done.stderr
    assert SUMMARY in json.dumps(model.served[-1]) and not model.steps


@pytest.mark.parametrize("agent", [ClaudeCode, Codex, Opencode], indirect=True)
def test_a_session_of_tool_calls_with_a_screenshot_among_them(agent, model):
    screenshot = shutil.copy(ROOT / "tests/fixtures/tiny-qwen35/large.png", agent.work)
    model.steps = [("shell", "echo $((6 * 7))one"), ("look", screenshot), ("shell", "echo $((6 * 7))two")]
    done = agent.ask("Do the steps.")
    assert FINISHED in done.stdout, done.stdout + done.stderr
    results = [message["content"] for message in model.served[-1]["messages"] if message["role"] == "tool"]
    assert len(results) == 3 and "42one" in results[0] and "42two" in results[2]
    assert ("The image that was here is left out" in json.dumps(model.served[-1])) == agent.sends_pictures


@pytest.mark.parametrize("agent", [ClaudeCode, Opencode], indirect=True)
def test_a_session_that_overflows_is_shortened_by_the_agent_and_goes_on(agent, model):
    model.steps = long_steps()
    assert_finished_on_a_summary(agent.ask("Do the steps."), model)
    assert any(prompt_tokens(body) > model.context for body in model.refused)


@pytest.mark.parametrize("agent", [Codex], indirect=True)
def test_codex_recognises_an_overflow_but_only_shortens_a_session_by_a_context_that_it_was_told(agent, model):
    model.steps = long_steps()
    assert "Codex ran out of room" in agent.ask("Do the steps.").stderr
    assert "Codex ran out of room" in agent.ask("Go on.", "resume", "--last").stderr

    model.steps = long_steps()
    assert_finished_on_a_summary(agent.ask("Do the steps.", "--config", f"model_context_window={model.context}"), model)
