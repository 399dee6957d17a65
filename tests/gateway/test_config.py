import subprocess

import pytest

from gateway.config.load import load_config
from gateway.config.schema import Config
from gateway.config.without_file import embedded_config
from gateway.errors import ConfigError
from testbed.servers import PACELINE

VALID = """\
backends:
  gpu: {kind: vllm, url: "http://gpu:8000"}
models:
  qwen:
    variants:
      nvfp4:
        checkpoint: org/qwen
        backends: [gpu]
"""

CONTRACT = """\
server:
  api_keys:
    - ${TEAM_KEY}
    - {name: ops, key: "${OPS_KEY}", admin: true}
routing:
  policy: predicted
backends:
  vllm:   {kind: vllm, url: "http://gpu:8000", max_concurrency: 64}
  sglang: {kind: sglang, url: "http://gpu:30000", enabled: "${USE_SGLANG:-false}"}
  desk:   {kind: openvino, device: CPU, properties: {}}
  mac:    {kind: docker-model-runner, url: "http://mac:12434", role: overflow}
  npu:    {kind: fastflowlm, url: "http://laptop:52625", role: manual, optional: true}
models:
  qwen3.6-35b:
    aliases: [team]
    fallbacks: [qwen3.5-35b]
    defaults: {top_k: 20}
    variants:
      nvfp4: {checkpoint: RedHatAI/Qwen3.6-35B-A3B-NVFP4, backends: [vllm, {backend: sglang, context: 65536}]}
      npu2:
        checkpoint: FastFlowLM/Qwen3.6-35B-A3B-NPU2
        inputs: [text, image]
        backends: [{backend: npu, served_name: "qwen3.6-moe:35b-a3b"}]
      gguf: {checkpoint: "hf.co/ORG/REPO:Q4_K_M", backends: [mac]}
  qwen3.5-35b:
    variants:
      int4-ov: {checkpoint: OpenVINO/Qwen3.5-35B-A3B-int4-ov, backends: [desk]}
"""


@pytest.fixture
def load(tmp_path):
    def load(text, encoding="utf-8"):
        (tmp_path / "paceline.yaml").write_bytes(text.encode(encoding))
        return load_config(tmp_path / "paceline.yaml")

    return load


def test_a_version_1_file_with_every_first_release_key_loads(load, monkeypatch):
    monkeypatch.setenv("TEAM_KEY", "team-secret")
    monkeypatch.setenv("OPS_KEY", "ops-secret")
    config = load(CONTRACT)
    keys = [(key.name, key.key.get_secret_value(), key.admin) for key in config.server.api_keys]
    assert keys == [(None, "team-secret", False), ("ops", "ops-secret", True)]
    assert not config.backends["sglang"].enabled
    assert config.checkpoints_on("npu") == {"qwen3.6-moe:35b-a3b": "FastFlowLM/Qwen3.6-35B-A3B-NPU2"}
    assert config.models["qwen3.6-35b"].variants["nvfp4"].backends[1].context == 65536
    assert "secret" not in repr(config)


@pytest.mark.parametrize(
    ("old", "new", "expected"),
    [
        ("url:", "ulr:", ":2: backends.gpu.ulr: unknown key; did you mean `url`?"),
        ("kind: vllm", "kind: vlm", ":2: backends.gpu.kind: unknown kind `vlm`; did you mean `vllm`?"),
        (', url: "http://gpu:8000"', "", ":2: backends.gpu: add `url`"),
        ("kind: vllm", "device: GPU", "gpu.device: only a backend of another kind has this key; add `kind: openvino`"),
        ("http://gpu", "ftp://gpu", "backends.gpu.url: expected an address such as"),
        ("http://gpu", "http://me:pw@gpu", "leave credentials"),
        ("vllm,", "vllm, max_concurrency: 0,", "backends.gpu.max_concurrency: should be greater than 0"),
        ("vllm,", "vllm, timeouts: {stall: 3},", "backends.gpu.timeouts.stall: unknown key; did you mean `stall_s`?"),
        ("vllm,", "vllm, tls: {ca_file: none.pem},", ":2: backends.gpu.tls.ca_file: does not point to a file"),
        ("vllm,", "vllm, role: overfow,", "unknown value `overfow`; did you mean `overflow`?"),
        ("[gpu]", "[gup]", ":8: models.qwen.variants.nvfp4.backends: no backend is called `gup`; did you mean `gpu`?"),
        ("[gpu]", "[gpu, gpu]", "`gpu` is listed twice"),
        ("[gpu]", "[]", "backends: needs at least one entry"),
        ("[gpu]", "[{backend: gpu, contxt: 5}]", "backends[0].contxt: unknown key; did you mean `context`?"),
        (
            "checkpoint:",
            "checkpont:",
            ":7: models.qwen.variants.nvfp4.checkpont: unknown key; did you mean `checkpoint`?",
        ),
        ("org/qwen", "${NOT_SET_ANYWHERE}", ":7: models.qwen.variants.nvfp4.checkpoint: the variable NOT_SET_ANYWHERE"),
        ("    variants:", "    fallbacks: [other]\n    variants:", "`other` is not another model"),
        ("    variants:", "    defaults: {stream: true}\n    variants:", "`stream` cannot have a default"),
        ("    variants:", "    defaults: {max_tokens: 4k}\n    variants:", "defaults: `max_tokens` must be a whole"),
        (
            "models:",
            "routing: {policy: least_busy}\nmodels:",
            ":3: routing.policy: unknown value `least_busy`; did you",
        ),
        ("models:", "  gpu: {kind: sglang, url: x}\nmodels:", ":3: backends.gpu: this key appears twice"),
        ("models:", "version: 2\nmodels:", "version: this release reads only 1"),
        ("models:", "folder: /tmp\nmodels:", "folder: unknown key"),
        ("models:", "server: {api_keys: ['${NOT_SET_ANYWHERE:-}']}\nmodels:", "server.api_keys[0].key: is required"),
        ("models:", "server: {api_keys: '${NOT_SET_ANYWHERE:-}'}\nmodels:", "server.api_keys: is empty"),
        (
            "models:",
            "server: {api_keys: {key: k, models: qwn}}\nmodels:",
            "server.api_keys[0].models: no model is called `qwn`; did you mean `qwen`?",
        ),
        (
            "  qwen:",
            "  bare: {aliases: b}\n  qwen:",
            "models.bare.variants: is required, unless a backend has `discover",
        ),
        (VALID, "backends: {desk: {kind: openvino}}", "models: is required, unless a backend has `discover: true`"),
        ("models:", "model:", "model: unknown key; did you mean `models`?"),
        ("  gpu:", "\tgpu:", ":2: not valid YAML"),
        ("[gpu]", "&loop [*loop]", "refers to itself"),
        ("org/qwen", "!!python/name:os.system", "not valid YAML"),
        ("org/qwen", "!!bool abc", "not valid YAML"),
        (VALID, "", "expected a mapping with `backends` and `models`"),
    ],
)
def test_an_error_names_the_file_the_key_and_the_fix(load, old, new, expected):
    with pytest.raises(ConfigError) as error:
        load(VALID.replace(old, new))
    first = str(error.value).splitlines()[0]
    assert "paceline.yaml" in first
    assert expected in first


def test_an_alias_cannot_name_two_models(load):
    other = "  big:\n    aliases: [qwen]\n    variants: {a: {checkpoint: a, backends: gpu}}\n"
    with pytest.raises(ConfigError, match="`qwen` already names the model `qwen`"):
        load(VALID + other)


def two_variants(backend, first, second):
    return f"""\
backends:
  desk: {backend}
models:
  qwen:
    variants:
      int8: {first}
      int4: {second}
"""


INT8 = "{checkpoint: org/int8, served_name: qwen, backends: desk}"
INT4 = "{checkpoint: org/int4, served_name: qwen, backends: desk}"


@pytest.mark.parametrize(
    "second",
    [
        INT4,
        "{checkpoint: org/int4, backends: {backend: desk, served_name: qwen}}",
        "{checkpoint: qwen, backends: desk}",
    ],
    ids=["on the variant", "on the target", "by default"],
)
def test_one_served_name_cannot_hide_a_checkpoint_on_the_embedded_engine(load, second):
    message = r":7: models.qwen.variants.int4.backends: .*`qwen` already stands for org/int8.*`served_name`"
    with pytest.raises(ConfigError, match=message):
        load(two_variants("{kind: openvino}", INT8, second))


def test_a_served_name_cannot_hide_the_checkpoint_of_another_model(load):
    text = two_variants("{kind: openvino}", INT8, INT4).replace("      int4:", "  other:\n    variants:\n      int4:")
    with pytest.raises(ConfigError, match=r"models.other.variants.int4.backends: .*already stands for org/int8"):
        load(text)


@pytest.mark.parametrize("backend", ["{kind: vllm, url: gpu}", "{kind: litellm}", "{kind: openvino, enabled: false}"])
def test_checkpoints_may_share_a_served_name_where_the_gateway_loads_no_weights(load, backend):
    assert list(load(two_variants(backend, INT8, INT4)).checkpoints_on("desk")) == ["qwen"]


def test_variants_of_one_checkpoint_may_share_a_served_name_however_its_path_is_written(load, tmp_path):
    (tmp_path / "weights").mkdir()
    (tmp_path / "latest").symlink_to("weights")
    first = INT8.replace("org/int8", "weights")
    for spelling in ("weights", "./weights/", "latest"):
        config = load(two_variants("{kind: openvino}", first, INT4.replace("org/int4", spelling)))
        assert list(config.checkpoints_on("desk")) == ["qwen"]


def test_validating_a_config_needs_none_of_the_files_that_it_names():
    backend = {"kind": "vllm", "url": "gpu", "tls": {"ca_file": "missing.pem"}}
    variant = {"checkpoint": "c", "backends": "gpu", "quality": "missing.json"}
    model = {"reference": "missing-too.json", "variants": {"v": variant}}
    config = Config.model_validate({"backends": {"gpu": backend}, "models": {"m": model}})
    assert config.quality_of("m", "v").recovery is None


def test_anchors_that_multiply_are_refused(load):
    levels = "".join(f"x-{n}: &a{n} [{f'*a{n - 1}, ' * 10}]\n" for n in range(1, 10))
    with pytest.raises(ConfigError, match="anchors expand to more than"):
        load("x-0: &a0 [1]\n" + levels + VALID.replace("[gpu]", "*a9"))


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        (VALID, "utf-8-sig"),
        (VALID, "utf-16"),
        (VALID.replace("\n", "\r\n"), "utf-8"),
        ("---\n# note\n" + VALID.replace("\n", "  \n\n"), "utf-8"),
        (VALID.replace("vllm", "vLLM").replace("http://gpu:8000", "gpu:8000/").replace("[gpu]", "gpu"), "utf-8"),
        ("server:\nrouting:\n" + VALID, "utf-8"),
        (
            "x-e: &e {kind: sglang, url: 'http://gpu:8000'}\n" + VALID.replace(', url: "http://gpu:8000"', ", <<: *e"),
            "utf-8",
        ),
    ],
)
def test_a_file_saved_or_typed_another_way_reads_the_same(load, text, encoding):
    assert load(text, encoding) == load(VALID)


def test_variables_take_the_type_that_their_place_needs(load, monkeypatch):
    monkeypatch.setenv("SLOTS", "8")
    monkeypatch.setenv("BLANK", "")
    defaults = "    defaults: {top_k: '${SLOTS}', user: 'u${SLOTS}', stop: '$${SLOTS}', x: '${BLANK:-false}'}\n"
    text = VALID.replace("vllm,", "vllm, max_concurrency: '${SLOTS}', api_key: '${BLANK}',")
    config = load(text.replace("    variants:", defaults + "    variants:"))
    assert (config.backends["gpu"].max_concurrency, config.backends["gpu"].api_key) == (8, None)
    assert config.models["qwen"].defaults == {"top_k": 8, "user": "u8", "stop": "${SLOTS}", "x": False}


def test_names_stay_as_they_were_written(load):
    config = load(
        VALID.replace("qwen:", "3.10:").replace("nvfp4:", "on:").replace("gpu:", "007:", 1).replace("[gpu]", "[007]")
    )
    assert list(config.models["3.10"].variants) == ["on"]
    assert config.checkpoints_on("007") == {"org/qwen": "org/qwen"}


def test_paths_are_relative_to_the_file(load, tmp_path):
    (tmp_path / "weights").mkdir()
    config = load(
        "server: {request_log: log.jsonl}\nrouting: {calibration: run}\n" + VALID.replace("org/qwen", "weights")
    )
    assert config.server.request_log == tmp_path / "log.jsonl"
    assert config.routing.calibration == [tmp_path / "run"]
    assert config.checkpoints_on("gpu") == {"weights": str(tmp_path / "weights")}


@pytest.mark.parametrize(
    ("checkpoint", "name"), [("OpenVINO/Qwen3-int4-ov", "Qwen3-int4-ov"), ("a/b/", "b"), ("x/tiny.gguf", "tiny")]
)
def test_a_lone_checkpoint_is_served_under_its_last_name(checkpoint, name):
    assert list(embedded_config(checkpoint, "CPU").models) == [name]


@pytest.mark.parametrize("text", [None, VALID.replace("url:", "ulr:")])
def test_serve_exits_2_without_a_traceback(tmp_path, text):
    path = tmp_path / "paceline.yaml"
    if text:
        path.write_text(text)
    result = subprocess.run([*PACELINE, "serve", "--config", path], capture_output=True, text=True)
    assert result.returncode == 2
    assert result.stderr.startswith(str(path))
    assert "Traceback" not in result.stderr
