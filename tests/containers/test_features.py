"""The Dockerfile deletes parts of the libraries. These are the features that would notice if it deleted too much."""

import base64

import pytest

from testbed.servers import eventually, free_port, http
from tests.containers.project import ask, docker
from tests.stack.support import ROOT


@pytest.fixture(scope="module")
def featured(project):
    """A second gateway from the same image, on features.yaml."""
    project.up("gateway")
    port = free_port()
    options = [
        f"--publish=127.0.0.1:{port}:4000",
        f"--volume={ROOT / 'tests'}:/tests:ro",
        "--env=PACELINE_CONFIG=/tests/containers/features.yaml",
    ]
    container = project.compose("run", "--detach", *options, "gateway").split()[-1]
    eventually(lambda: docker("inspect", "--format={{.State.Health.Status}}", container).strip() == "healthy", 300)
    yield f"http://127.0.0.1:{port}"
    print(docker("logs", container))
    docker("rm", "--force", container)


@pytest.mark.parametrize(
    ("kind", "file"),
    [
        ("image_url", "tiny-qwen35/small.png"),
        ("image_url", "red-on-its-side.heic"),
        ("video_url", "tiny-qwen35/clip.mkv"),
    ],
)
def test_pictures_and_video_reach_the_model(featured, kind, file):
    data = base64.b64encode((ROOT / "tests/fixtures" / file).read_bytes()).decode()
    text = {"type": "text", "text": "What is this?"}
    media = {"type": kind, kind: {"url": f"data:application/octet-stream;base64,{data}"}}

    def prompt_tokens(*parts):
        body = {"model": "vision", "messages": [{"role": "user", "content": parts}], "max_tokens": 1}
        reply = http.post(f"{featured}/v1/chat/completions", json=body)
        assert reply.is_success, reply.text
        return reply.json()["usage"]["prompt_tokens"]

    assert prompt_tokens(media, text) > prompt_tokens(text)


def test_embeddings(featured):
    reply = http.post(f"{featured}/v1/embeddings", json={"model": "embedder", "input": "Paris"})
    assert any(reply.json()["data"][0]["embedding"])


def test_litellm_relays_an_answer(featured):
    assert "Paris" in ask(featured, "relayed")
