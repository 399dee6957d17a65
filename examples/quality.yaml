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

# Standard tasks stay with their harnesses. Install each in an environment of its own, and point it at a pinned variant. Here
# `sums` is a local task.
#
# lm-eval 0.4.13. Pin by checkpoint, so that the record names the weights; the converter also needs the `/` in it. Do this for
# each variant and the reference, and give the variants `quality: data`. every-eval-ever needs Python 3.12.
#
#   lm_eval --model local-chat-completions --tasks sums --include_path tasks --apply_chat_template --output_path out \
#     --model_args model=builtin/smollm2-int8,base_url=http://127.0.0.1:4000/v1/chat/completions,num_concurrent=16,timeout=1200
#   every_eval_ever convert lm_eval --log_path out/*/results_*.json --output_dir data
#
# lighteval 0.13.0 needs litellm[caching]==1.80.0 and xxhash<4, and has no converter: write the variant's score over the
# reference's as its `quality`. It scores a failed call as wrong, and replays replies from its caches, so check in the
# request log that the calls arrived and succeeded.
#
#   lighteval endpoint litellm model.yaml "sums|0" --custom-tasks sums_task.py
#
#   model_parameters:
#     model_name: hosted_vllm/smollm2:int8
#     provider: hosted_vllm
#     base_url: http://127.0.0.1:4000/v1
#     api_key: none
#     concurrent_requests: 16
#     timeout: 1200
#     max_model_length: 2048
#     generation_parameters: {temperature: 0.7, top_p: 0.8, max_new_tokens: 24, seed: 1}
