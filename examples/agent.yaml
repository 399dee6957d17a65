# One model for coding agents, under the name `coder`. docs/walkthroughs.md walks through it.
#
# It serves the built-in model, which is enough to try the connection but too small to code. For real work, replace the
# backend with {url: "http://HOST:PORT"}, and the checkpoint with the name that this engine lists.
backends:
  engine: {kind: openvino}
models:
  coder:
    aliases: ["claude-*"] # Claude Code asks for Anthropic's models by name.
    variants:
      main: {checkpoint: builtin/smollm2-int8, backends: [engine]}
