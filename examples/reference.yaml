# Every key of the config. Values are the defaults, apart from names and those marked "such as".
# docs/configuration.md has the rules.
#
# A list of one may be written without brackets. `$${VAR}` is the text ${VAR} itself, and LiteLLM's `os.environ/VAR` is read as
# a whole value outside `defaults`. In a key, a header or a URL, other tools' placeholders, such as $VAR and {{ VAR }}, are
# errors, so put a real key that looks like one in a variable.
version: 1

server: # docs/operations.md
  api_keys: # None by default. Such as:
    - name: batch
      key: ${BATCH_KEY}
      admin: false
      share: 1
      max_priority: high
      max_concurrency: 8 # This and the next three are unlimited by default.
      requests_per_minute: 600
      tokens_per_minute: 200000
      models: [chat] # A name or an alias permits all of that model's names and pins.
  guard_metrics: false
  cors_origins: []
  request_log: stdout # Or a file, or off.
  state: ~/.local/state/paceline # Or off.
  grace_period_s: 25
  limits:
    max_body_bytes: 134217728
    max_buffered_bytes: 536870912
    receive_timeout_s: 60
    send_timeout_s: 300

routing: # docs/routing.md
  policy: predicted
  max_queue: 1024
  queue_timeout_s: 600
  max_turn_s: # Learned by default.
  calibration: []

backends:
  remote: # docs/engines.md
    kind: auto
    url: http://gpu:8000 # Such as this. The model list is looked for under URL/v1, URL and URL/v3.
    api_key:
    headers: {}
    tls:
      verify: true
      ca_file: # It is trusted in place of the system's authorities.
      cert_file:
      key_file: # It must be unencrypted.
    discover: # True by default if no model has variants.
    unsupported_fields: []
    # Every kind of backend has the following keys.
    enabled: true
    optional: false
    role: primary
    max_concurrency: # Reported or learned by default.
    timeouts:
      connect_s: 5
      first_token_s: 600 # It includes the engine's queue and a model load.
      stall_s: 300 # It expires up to a tenth late.
      reply_s: 3600
      start_s: 900
      stop_s: 10
    health:
      interval_s: 1
      timeout_s: 10
      failures: 3
      cooldown_s: 2

  started: # docs/taking-turns.md
    command: [llama-server, -m, chat.gguf, --port, "{port}"] # Such as this. {port} works in env, stop_command and url too.
    env: {}
    stop_command: # It also runs after a crash.
    group:
    start: on-demand
    idle_stop_s:

  embedded: # docs/openvino.md. It takes group, start and idle_stop_s too; with none of them, it loads at start-up and stays.
    kind: openvino
    device: CPU # AUTO takes a GPU that is safe for the model, a discrete one first, or else the CPU.
    properties: {} # Such as INFERENCE_NUM_THREADS or KV_CACHE_PRECISION. ENABLE_CPU_PINNING is off unless set.
    batching: true # Without it there is no prefix cache.
    cache_tokens: 32768
    memory_limit_gib:
    force_load: false
    media:
      max_items: 16
      max_bytes: 67108864
      max_pixels: 64000000
      resize_pixels: 2097152 # With Qwen3.5, 1,024 pixels cost a token.
      max_frames: 64
      timeout_s: 20
      allow_networks: [] # Such as [192.168.1.0/24].

  hosted:
    kind: litellm
    params: {}

models:
  chat:
    aliases: [] # Case counts. /v1/models leaves out patterns, and metrics carry the model's own name.
    fallbacks: [] # A pin never falls back, and embeddings only to the same checkpoint.
    defaults: {} # chat_template_kwargs merges key by key.
    reference: # A variant, MODEL:VARIANT or a record. docs/quality.md
    min_quality:
    mix_embeddings:
    variants:
      q4:
        checkpoint: chat.gguf
        served_name: # The checkpoint by default. On an openvino backend, different checkpoints need different names.
        context:
        inputs:
        defaults: {}
        quality:
        backends: [remote, {backend: started, context: 32768}] # Such as these.
      int8: {checkpoint: builtin/smollm2-int8, backends: [embedded]}
      sonnet: {checkpoint: anthropic/claude-sonnet-4-5, backends: [hosted]}
