# The same checkpoint on other machines. Launch a second Paceline, or OpenVINO Model Server, there:
#
#   paceline serve --model OpenVINO/Qwen3.5-35B-A3B-int4-ov --host 0.0.0.0 --port 4001
#
#   ovms --rest_port 8000 --source_model OpenVINO/Qwen3.5-35B-A3B-int4-ov --model_repository_path /models \
#     --task text_generation --reasoning_parser qwen3 --tool_parser qwen3coder
backends:
  desk: {kind: openai, url: "${DESK_URL:-http://127.0.0.1:4001}"}
  ovms: {kind: openai, url: "${OVMS_URL:-http://127.0.0.1:8000/v3}", optional: true}
models:
  qwen3.5-35b:
    variants:
      int4-ov:
        checkpoint: OpenVINO/Qwen3.5-35B-A3B-int4-ov
        backends: [desk, {backend: ovms, inputs: [text, image]}]
