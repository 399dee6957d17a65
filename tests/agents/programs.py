"""Runs a real coding agent without a terminal, set up as docs/walkthroughs.md says, and with its telemetry off."""

import json
import os
import subprocess
from pathlib import Path

KEY = "sk-agents-0123456789abcdef"
MODEL = "m"
_TURN_LIMIT_S = 400


class Agent:
    """It has a home and a working folder of its own, and inherits nothing of the environment but `PATH`."""

    sends_pictures = True

    def __init__(self, programs: Path, folder: Path, gateway_url: str, proxy_url: str):
        """Its proxy is `proxy_url`, so that nothing meant for another host leaves the machine."""
        self.url = gateway_url
        self.home = folder / "home"
        self.work = folder / "work"
        self.home.mkdir()
        self.work.mkdir()
        self._programs = programs
        self._env = {"PATH": os.environ["PATH"], "HOME": str(self.home), "TMPDIR": str(folder), "DO_NOT_TRACK": "1"}
        for name, value in {"http_proxy": proxy_url, "https_proxy": proxy_url, "no_proxy": "127.0.0.1"}.items():
            self._env[name] = self._env[name.upper()] = value

    def _run(self, program, *words, **env):
        return subprocess.run(
            [self._programs / program, *words],
            cwd=self.work,
            env=self._env | env,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            timeout=_TURN_LIMIT_S,
        )

    def _write(self, name, text):
        path = self.home / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)


class ClaudeCode(Agent):
    """It asks for its own models, which the gateway's alias `claude-*` matches."""

    def ask(self, prompt):
        return self._run(
            "claude",
            *("--print", prompt, "--allowedTools", "Bash,Read"),
            ANTHROPIC_BASE_URL=self.url,
            ANTHROPIC_AUTH_TOKEN=KEY,
            CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC="1",
            DISABLE_TELEMETRY="1",
            DISABLE_AUTOUPDATER="1",
        )


class Codex(Agent):
    def ask(self, prompt, *flags):
        config = f"""
            model = "{MODEL}"
            model_provider = "paceline"
            check_for_update_on_startup = false
            analytics.enabled = false
            feedback.enabled = false

            [model_providers.paceline]
            name = "Paceline"
            base_url = "{self.url}/v1"
            env_key = "PACELINE_API_KEY"
        """
        self._write(".codex/config.toml", config)
        return self._run("codex", "exec", "--skip-git-repo-check", *flags, prompt, PACELINE_API_KEY=KEY)


class Opencode(Agent):
    sends_pictures = False  # It leaves them out itself, unless its config says that the model takes them.

    def ask(self, prompt):
        provider = {"options": {"baseURL": f"{self.url}/v1", "apiKey": KEY}, "models": {MODEL: {}}}
        config = {"model": f"paceline/{MODEL}", "provider": {"paceline": provider}, "share": "disabled"}
        self._write(".config/opencode/opencode.json", json.dumps(config))
        return self._run(
            "opencode",
            *("run", prompt),
            OPENCODE_DISABLE_AUTOUPDATE="1",
            OPENCODE_DISABLE_MODELS_FETCH="1",
            OPENCODE_DISABLE_DEFAULT_PLUGINS="1",
            OPENCODE_DISABLE_LSP_DOWNLOAD="1",
        )
