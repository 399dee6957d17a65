"""A Compose project of the tests' own, from the same compose.yaml that users run."""

import json
import os
import secrets
import subprocess

from testbed.servers import free_port, http
from tests.stack.support import ROOT, run

PORT_VARIABLES = {
    "gateway": "GATEWAY_PORT",
    "prometheus": "PROMETHEUS_PORT",
    "grafana": "GRAFANA_PORT",
    "locust": "LOCUST_PORT",
}
# These would change what the stack serves. Every other variable, such as DOCKER_HOST, is the user's.
STACK_SETTINGS = ("COMPOSE_", "PACELINE_", "USE_QWEN_OPENVINO")


def docker(*arguments, **options):
    return run("docker", *arguments, stdin=subprocess.DEVNULL, **options)


class Project:
    """Compose names containers, networks, volumes and built images after the project, so none is the user's."""

    def __init__(self):
        self.name = f"paceline-test-{secrets.token_hex(4)}"
        self._ports = {service: free_port() for service in PORT_VARIABLES}
        self._env = {name: value for name, value in os.environ.items() if not name.startswith(STACK_SETTINGS)}
        self._env |= {PORT_VARIABLES[service]: str(port) for service, port in self._ports.items()}

    def compose(self, *arguments):
        """Runs `docker compose` without the user's .env, and returns its output."""
        options = [f"--project-name={self.name}", "--file=compose.yaml", f"--env-file={os.devnull}", "--profile=locust"]
        return docker("compose", *options, *arguments, cwd=ROOT, env=self._env)

    def up(self, *arguments):
        """Returns when the services are healthy."""
        self.compose("up", "--detach", "--wait", *arguments)

    def url(self, service):
        return f"http://127.0.0.1:{self._ports[service]}"

    def execute(self, service, *command):
        return self.compose("exec", "-T", service, *command)

    def container(self, service):
        """What `docker inspect` says of the service's one container."""
        container_id = self.compose("ps", "--all", "--quiet", service).strip()
        (description,) = json.loads(docker("inspect", container_id))
        return description

    def remove(self):
        """The images that were pulled stay, and those that were built go."""
        self.compose("down", "--volumes", "--remove-orphans", "--rmi=local")


def ask(gateway_url, model="smollm2:int8"):
    body = {
        "model": model,
        "messages": [{"role": "user", "content": "What is the capital of France?"}],
        "max_tokens": 32,
    }
    reply = http.post(f"{gateway_url}/v1/chat/completions", json=body)
    assert reply.is_success, reply.text
    return reply.json()["choices"][0]["message"]["content"]


def query(prometheus_url, expression):
    """The current value of each series."""
    reply = http.get(f"{prometheus_url}/api/v1/query", params={"query": expression})
    return [float(series["value"][1]) for series in reply.json()["data"]["result"]]
