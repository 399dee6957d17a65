# Route by measured quality (docs/quality.md). Score the variants, then serve with a floor:
#
#   paceline eval --config examples/quality.yaml --out results/smollm2
#   SCORES=../results/smollm2 paceline serve --config examples/quality.yaml
#
# Until SCORES is set, int4 has never been measured, so the floor excludes it. `paceline eval` pins it, and gets through.
backends:
  local: {kind: openvino, device: CPU}
models:
  smollm2:
    reference: int8      # a variant, MODEL:VARIANT, or the path of a published record
    min_quality: 0.9     # requests for `smollm2` go only to variants that keep 90% of the reference's score
    variants:
      int8: {checkpoint: builtin/smollm2-int8, backends: [local]}
      int4:
        checkpoint: builtin/smollm2-int4
        backends: [local]
        quality: ${SCORES:-}   # an eval folder or a record, relative to this file; or a number such as 0.97
