#!/usr/bin/env bash
# Real inference servers on a CPU, for tests. See docs/tested.md.
#
#   engines.sh install ENGINE
#   engines.sh serve ENGINE PORT [more server flags]    in the foreground, on 127.0.0.1
#
# Engines: llamacpp, ollama, vllm and sglang serve "smollm2"; vllm-vision serves "smolvlm".
# Installing needs Linux x86-64 and the project's .venv; micromamba for llamacpp and ollama, and uv for the others.
# Everything is kept under ${ENGINES_HOME:-$HOME/.cache/engines}.
#
# vLLM and SGLang come from their makers' wheels, with plain PyTorch in place of the compiled kernels that those lack.
# The suite's prompts are chosen for SmolLM2. Of a running server's models, it takes SERVED_NAME, or else the first.
# Docker Model Runner is never installed. Give it the GGUF that llamacpp leaves in models/, packaged with a context of
# 2,048 and the chat template tools.jinja.
set -euo pipefail

LLAMACPP_VERSION=9222
OLLAMA_VERSION=0.24.0
VLLM_VERSION=0.35.0
SGLANG_VERSION=1.0.1
CONTEXT=2048 # tokens per request
SLOTS=4      # requests generated at once; more are queued

usage() { sed -n '2,9s/^# \{0,1\}//p' "$0" >&2; exit 2; }
fail() { echo "$1" >&2; exit 1; }
need() { command -v "$1" >/dev/null || fail "Installing $engine needs $1 on the PATH."; }

action=${1:-} engine=${2:-}
case $engine in
  llamacpp | ollama | vllm | sglang) repository=HuggingFaceTB/SmolLM2-135M-Instruct name=smollm2 ;;
  vllm-vision) repository=HuggingFaceTB/SmolVLM-256M-Instruct name=smolvlm ;;
  *) usage ;;
esac
here=$(dirname "$(realpath "$0")")
python=$here/../../.venv/bin/python
family=${engine%-vision}
root=$(realpath -m "${ENGINES_HOME:-$HOME/.cache/engines}")
prefix=$root/$family
model=$root/models/${repository#*/}
installed=$prefix/.installed-$name

export DO_NOT_TRACK=1 HF_HUB_DISABLE_TELEMETRY=1 HF_HUB_DISABLE_PROGRESS_BARS=1 UV_PYTHON_DOWNLOADS=never
export XDG_CACHE_HOME=$root/cache HF_HOME=$root/cache/huggingface MAMBA_ROOT_PREFIX=$root/cache/mamba

prepare_model() { "$python" "$here/prepare_model.py" "$repository" "$model" "$@"; }

# install_from_pypi REQUIREMENT PACKAGE_TO_LEAVE_OUT...
install_from_pypi() {
  need uv
  prepare_model
  [[ -x $prefix/bin/python ]] || uv venv -q --no-project -p "$python" "$prefix"
  printf '%s\n' "${@:2}" >"$prefix/excludes.txt"
  uv pip install -q --no-config -p "$prefix/bin/python" --excludes "$prefix/excludes.txt" "$1"
}

install_llamacpp() {
  need micromamba
  prepare_model --gguf
  micromamba create -y -q -p "$prefix" --override-channels -c conda-forge "llama.cpp=$LLAMACPP_VERSION=cpu*"
}

# Only a running server can import a model.
install_ollama() {
  need micromamba
  prepare_model --gguf
  micromamba create -y -q -p "$prefix" --override-channels -c conda-forge "ollama=$OLLAMA_VERSION=cpu*"
  printf 'FROM %s\nPARAMETER num_thread 1\nTEMPLATE """%s"""\n' "$model.gguf" "$(<"$here/tools.gotmpl")" >"$prefix/Modelfile"
  port=$("$python" -c 'import socket; print(socket.create_server(("127.0.0.1", 0)).getsockname()[1])')
  serve_ollama 2>"$prefix/import.log" >&2 &
  trap "kill $!" EXIT
  for _ in {1..100}; do ollama list &>/dev/null && break || sleep 0.3; done
  ollama create "$name" -f "$prefix/Modelfile" 2>>"$prefix/import.log" || fail "See $prefix/import.log."
}

install_vllm() { # without the GPU-only packages
  install_from_pypi "vllm==$VLLM_VERSION" flashinfer-python humming-kernels nvidia-cudnn-frontend \
    nvidia-cutlass-dsl pynvvideocodec quack-kernels tilelang tokenspeed-mla
}

install_sglang() { # without the GPU-only packages, and two prompt renderers for other model families
  install_from_pypi "sglang==$SGLANG_VERSION" cuda-python flashinfer-python humming-kernels nvidia-cutlass-dsl \
    nvidia-mathdx nvshmem4py-cu13 quack-kernels sgl-deep-ep sgl-deep-gemm sgl-fa3 sgl-flash-mla sglang-kernel \
    tilelang torch-memory-saver sgl-deepseek-recipe tml-renderers
}

serve_llamacpp() {
  exec "$prefix/bin/llama-server" -m "$model.gguf" --alias "$name" --host 127.0.0.1 --port "$port" \
    --ctx-size $((CONTEXT * SLOTS)) --parallel $SLOTS --threads "$OMP_NUM_THREADS" --cache-ram 256 \
    --chat-template-file "$here/tools.jinja" --metrics --offline --no-ui "$@"
}

ollama() { HOME=$prefix OLLAMA_HOST=127.0.0.1:$port "$prefix/bin/ollama" "$@"; }

serve_ollama() { # HOME is where it keeps its models and its key
  export HOME=$prefix OLLAMA_HOST=127.0.0.1:$port OLLAMA_NO_CLOUD=1 OLLAMA_NOPRUNE=1
  export OLLAMA_CONTEXT_LENGTH=$CONTEXT OLLAMA_NUM_PARALLEL=$SLOTS
  exec "$prefix/bin/ollama" serve "$@"
}

serve_vllm() {
  export PYTHONPATH=$here/shims/vllm VLLM_NO_USAGE_STATS=1 VLLM_HOST_IP=127.0.0.1
  export VLLM_CACHE_ROOT=$root/cache/vllm VLLM_CONFIG_ROOT=$root/cache/vllm-config
  export VLLM_ENABLE_V1_MULTIPROCESSING=0 # the worker shares the engine's process: one start-up less
  unset VLLM_TARGET_DEVICE                # "cpu" would bypass the plug-in
  [[ $name == smolvlm ]] && set -- --mm-processor-kwargs '{"do_image_splitting": false}' "$@"
  exec "$prefix/bin/vllm" serve "$model" --served-model-name "$name" --host 127.0.0.1 --port "$port" \
    --max-model-len $CONTEXT --max-num-seqs $SLOTS --kv-cache-memory-bytes 400000000 --block-size 32 \
    --dtype float32 --enforce-eager --enable-auto-tool-choice --tool-call-parser hermes "$@"
}

serve_sglang() {
  export PYTHONPATH=$here/shims/sglang SGLANG_USE_CPU_ENGINE=1 SGLANG_HOST_IP=127.0.0.1
  export SGLANG_CACHE_DIR=$root/cache/sglang
  # Rendezvous through a file: PyTorch's default TCP store listens on every interface.
  rm -f "$prefix/store-$port"
  export SGLANG_DISTRIBUTED_INIT_METHOD_OVERRIDE=file://$prefix/store-$port
  exec "$prefix/bin/sglang" serve --model-path "$model" --served-model-name "$name" --host 127.0.0.1 --port "$port" \
    --context-length $CONTEXT --max-running-requests $SLOTS --max-total-tokens $((CONTEXT * SLOTS)) \
    --device cpu --attention-backend torch_native --dtype float32 --disable-decode-cuda-graph \
    --disable-prefill-cuda-graph --disable-overlap-schedule --sleep-on-idle --enable-metrics \
    --tool-call-parser hermes --constrained-json-disable-any-whitespace "$@"
}

case $action in
  install)
    if [[ ! -e $installed ]]; then
      [[ -x $python ]] || fail "Installing $engine needs the project's environment: run \`make test-engines\`."
      "install_$family"
      touch "$installed"
    fi
    echo "$engine is installed in $root"
    ;;
  serve)
    port=${3:-}
    [[ $port =~ ^[0-9]+$ ]] || usage
    [[ -e $installed ]] || fail "First run: $0 install $engine"
    shift 3
    # One thread each: on busy cores, threads that wait for each other are far slower.
    export OMP_NUM_THREADS=${ENGINES_THREADS:-1} GLOO_SOCKET_IFNAME=lo HF_HUB_OFFLINE=1
    export TORCHDYNAMO_DISABLE=1 # or some sampling options would start a C++ compile
    "serve_$family" "$@"
    ;;
  *) usage ;;
esac
