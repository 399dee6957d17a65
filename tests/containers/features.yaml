# The parts of the gateway that need a large library of their own. The checkpoints are those of tests/fixtures.
backends:
  local: {kind: openvino}
  hosted: {kind: litellm, url: "http://gateway:4000/v1", api_key: none}
models:
  vision:
    variants:
      tiny: {checkpoint: /tests/fixtures/tiny-qwen35/dense, backends: [local]}
  embedder:
    variants:
      tiny: {checkpoint: /tests/fixtures/tiny-bert/embedder, backends: [local]}
  relayed:
    variants:
      int8: {checkpoint: "openai/smollm2:int8", backends: [hosted]}
