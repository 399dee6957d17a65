"""`paceline init`. The ports that it looks at are always the test's own."""

import argparse

import pytest
import yaml

from gateway.cli import init
from gateway.config.load import load_config
from gateway.errors import ConfigError
from testbed.servers import free_port
from tests.support.fakes.recorded import Recorded
from tests.support.fakes.server import Fake, as_json, as_text
from tests.support.fakes.shelf import Shelf


@pytest.fixture(autouse=True)
def own_place(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(init, "USUAL_PORTS", (free_port(),))


@pytest.fixture
def written(tmp_path):
    return tmp_path / "paceline.yaml"


def run(*words):
    parser = argparse.ArgumentParser()
    init.configure(parser)
    return init.run(parser.parse_args(words))


def port_of(server):
    return int(server.url.rpartition(":")[2])


def test_it_writes_each_engine_once_with_its_kind(written, capsys):
    down = f"http://127.0.0.1:{free_port()}"
    with Recorded("vllm") as first, Recorded("vllm") as second, Recorded("llamacpp") as llama:
        assert run(first.url, second.url, llama.url, f"{first.url}/v1", down) == 0
    assert yaml.safe_load(written.read_text()) == {
        "backends": {
            "vllm": {"url": first.url, "kind": "vllm", "discover": True},
            "vllm-2": {"url": second.url, "kind": "vllm", "discover": True},
            "llamacpp": {"url": llama.url, "kind": "llamacpp", "discover": True},
            "engine": {"url": down, "discover": True},
        }
    }
    assert list(load_config(written).backends) == ["vllm", "vllm-2", "llamacpp", "engine"]
    assert f"{llama.url}: llamacpp, with smollm2" in capsys.readouterr().out


def test_with_no_url_it_takes_the_engines_at_the_usual_ports_and_only_reads(written, monkeypatch):
    monkeypatch.setenv("PACELINE_API_KEY", "sk-secret")
    with Shelf("m") as engine, Fake() as web_site:
        web_site.answer = lambda request: as_text("<html>")
        monkeypatch.setattr(init, "USUAL_PORTS", (port_of(web_site), free_port(), port_of(engine)))
        assert run() == 0
    assert [backend.url for backend in load_config(written).backends.values()] == [engine.url]
    assert {(request.method, "authorization" in request.headers) for request in web_site.received} == {("GET", False)}


def test_with_no_engine_it_writes_nothing(written, caplog):
    assert run() == 1
    assert run(f"127.0.0.1:{free_port()}") == 1
    assert not written.exists()
    assert "nothing was written" in caplog.text


def test_an_engine_that_wants_a_key_is_written_only_if_it_was_named(written, monkeypatch, capsys):
    with Fake() as first, Fake() as second:
        first.answer = second.answer = lambda request: as_json({"error": "Unauthorized"}, 401)
        monkeypatch.setattr(init, "USUAL_PORTS", (port_of(first),))
        assert run() == 1
        assert f"{first.url}: It wants a key, and is left out." in capsys.readouterr().out
        assert run(first.url, second.url) == 0
    monkeypatch.setenv("ENGINE_KEY", "one")
    monkeypatch.setenv("ENGINE_2_KEY", "two")
    assert [backend.api_key.get_secret_value() for backend in load_config(written).backends.values()] == ["one", "two"]


def test_it_never_overwrites_a_file_or_follows_a_link(written, tmp_path):
    written.write_text("mine")
    (tmp_path / "link.yaml").symlink_to("elsewhere.yaml")
    with Shelf("m") as engine:
        for words in ([], ["--out", "link.yaml"]):
            with pytest.raises(ConfigError, match="exists"):
                run(engine.url, *words)
        with pytest.raises(ConfigError, match="cannot write the config: No such file"):
            run(engine.url, "--out", "missing/c.yaml")
    assert written.read_text() == "mine"
    assert not (tmp_path / "elsewhere.yaml").exists()


@pytest.mark.parametrize("name", ["ai/smollm2:360M-Q4", 'a"}, x: [#', "${HOME}", "C:\\m.gguf", "*模型🙂", "no"])
def test_an_engines_names_stay_text_even_when_the_example_is_taken_up(written, capsys, name):
    with Shelf(name, "x\nserver: {}", "\x1b[2Jx", "x\u2028server: {}") as engine:
        assert run(engine.url) == 0
    text = written.read_text()
    assert list(yaml.safe_load(text)) == ["backends"]
    assert "\x1b" not in capsys.readouterr().out

    head, _, rest = text.partition("# models:")
    example = rest.partition("\n\n")[0].replace("\n# ", "\n")
    written.write_text(f"{head}models:{example}")
    assert load_config(written).models["my-model"].variants["engine"].checkpoint == name
