# A gateway for a team, with a key for each kind of user. docs/walkthroughs.md walks through it.
#
# Set OPS_KEY, DEV_KEY and BATCH_KEY before you serve it. Replace the backend and the model with your own.
server:
  api_keys:
    - {name: ops, key: "${OPS_KEY}", admin: true}
    - {name: dev, key: "${DEV_KEY}", share: 3}
    - {name: batch, key: "${BATCH_KEY}", max_priority: low, requests_per_minute: 2}
backends:
  local: {kind: openvino, max_concurrency: 4}
models:
  smollm2:
    variants:
      int8: {checkpoint: builtin/smollm2-int8, backends: [local]}
