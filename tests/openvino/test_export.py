"""`paceline export`, with a script in the exporter's place: the real one needs PyTorch."""

import json
import os
import shutil
import signal
import subprocess
import sys

import psutil
import pytest
import yaml

from gateway.backends.openvino.checkpoints.ir_folder import read_ir_folder
from gateway.backends.openvino.export.exporter import export as export_folder
from gateway.backends.openvino.export.options import exporter_options
from testbed.servers import PACELINE, eventually
from tests.openvino.support import BERT, TINY, has_ended


@pytest.mark.parametrize(
    ("config", "weights", "expected"),
    [
        (json.loads((TINY / "moe/config.json").read_text()), "int8", "--task image-text-to-text --weight-format int8"),
        ({"vision_config": {}, "text_config": {"hidden_size": 2048}}, "int4", "--weight-format int4"),
        (
            {"architectures": ["LlamaForCausalLM"], "hidden_size": 576, "intermediate_size": 1536},
            "int4",
            "--task text-generation-with-past --weight-format int4 --group-size 64",
        ),
    ],
)
def test_options_follow_the_models_config(config, weights, expected):
    assert " ".join(exporter_options(config, weights)).endswith(expected)


def export_command(folder, exporter_code, config=None):
    source, python = folder / "My Model", folder / "python"
    source.mkdir(exist_ok=True)
    (source / "config.json").write_text(json.dumps(config or {"vision_config": {}}))
    (source / "preprocessor_config.json").write_text("{}")
    python.write_text(
        f"#!{sys.executable}\nimport shutil, sys\nshutil.copytree('{TINY}/dense', sys.argv[-1])\n{exporter_code}"
    )
    python.chmod(0o755)
    return [*PACELINE, "export", source, "--python", python, "--out", folder / "out"]


def export(*arguments):
    return subprocess.run(export_command(*arguments), capture_output=True, text=True)


def test_the_printed_config_names_the_result_which_is_never_overwritten(tmp_path):
    done = export(tmp_path, "print('noise')")
    assert list(yaml.safe_load(done.stdout)["models"]) == ["my-model"]
    assert (tmp_path / "out/preprocessor_config.json").read_text() == "{}"
    assert "already exists" in export(tmp_path, "").stderr


@pytest.mark.parametrize(("name", "task"), [("embedder", "feature-extraction"), ("reranker", "text-classification")])
def test_a_pooling_model_keeps_the_files_that_say_how_it_pools(tmp_path, name, task):
    source = shutil.copytree(BERT / name, tmp_path / "source", ignore=shutil.ignore_patterns("openvino_*"))
    python = tmp_path / "python"
    python.write_text(
        f'#!/bin/sh\nfor out; do :; done\nmkdir "$out"\ncd "{BERT / name}"\ncp openvino_* [ct]*.json "$out"'
    )
    python.chmod(0o755)
    progress = []
    export_folder(str(source), "int8", tmp_path / "out", python, progress.append)
    assert f"--library transformers --task {task}" in progress[0]
    assert read_ir_folder(tmp_path / "out").pooling_task == read_ir_folder(BERT / name).pooling_task


@pytest.mark.slow
def test_the_printed_config_serves_the_result(tmp_path):
    (tmp_path / "paceline.yaml").write_text(export(tmp_path, "").stdout)
    assert subprocess.run([*PACELINE, "check", "--config", tmp_path / "paceline.yaml"]).returncode == 0


@pytest.mark.parametrize(
    ("code", "config", "message"),
    [("sys.exit(3)", None, "exit code 3"), ("", {"architectures": ["BertModel"]}, "not a causal language model")],
)
def test_a_failure_is_one_line_and_leaves_nothing_behind(tmp_path, code, config, message):
    done = export(tmp_path, code, config)
    assert done.returncode == 1
    assert message in done.stderr.splitlines()[-1]
    assert sorted(file.name for file in tmp_path.iterdir()) == ["My Model", "python"]


@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGKILL])
def test_the_exporter_does_not_outlive_the_command(tmp_path, ending):
    code = "import os, tempfile, time\ntempfile.mkdtemp()\nif os.fork(): print('working', flush=True)\ntime.sleep(200)"
    with subprocess.Popen(
        export_command(tmp_path, code),
        stderr=subprocess.PIPE,
        env=os.environ | {"TMPDIR": str(tmp_path)},
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),  # a background job inherits it ignored
    ) as process:
        assert b"working\n" in process.stderr
        _keeper, *exporters = psutil.Process(process.pid).children(recursive=True)
        process.send_signal(ending)
    assert len(exporters) == 2
    eventually(lambda: all(map(has_ended, exporters)))
    if ending == signal.SIGINT:
        assert process.returncode == 130
        assert sorted(file.name for file in tmp_path.iterdir()) == ["My Model", "python"]
