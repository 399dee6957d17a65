# Every key of a load profile, with its default. Use a copy with `paceline bench --profile FILE`.
version: 1
description: "" # For its readers.

# Give `users` or `rate`. Each is a number, or a list of up to 50.
users: 4 # A closed loop: each user sends again when answered.
ramp_s: # Users start evenly over this time, at most half the duration. By default 0.01 for each user.
rate: # An open loop, in requests a second.
arrivals: poisson # Or constant, or bursty (gamma gaps of shape 0.1). Their count is always rate times duration_s.
sweep: false # Doubles or halves `rate`, and then bisects to 10%, to find the highest that holds.

duration_s: 10 # Of arrivals, for each target, load and repeat. Open requests then finish.
warmup_s: 2 # Unmeasured, at the highest load, before a target's first stage and after each start of its engine.
repeats: 3 # Each repeat starts with another target.
timeout_s: 600 # A request that takes longer has failed.
seed: 0 # Fixes arrivals, lengths and words, whatever the targets.

# Tokens, turns and texts are each a number, or a range [low, high].
input_tokens: 128 # Common one-token words, before the chat template.
output_tokens: 64
fixed_output: true # Sends ignore_eos and min_tokens, unless the server refuses them.
prefix_tokens: 0 # The size of a system prompt that requests share,
prefixes: 1 # and how many such prompts there are.
turns: 1 # Turns carry the real replies forward. In an open loop, conversations arrive at rate / mean turns, and all finish.
think_s: 0 # The pause between turns.
media: # image or video.
media_pixels: 448 # Its side.
salt: true # Makes each prompt's first five words and each picture new for every target, repeat and run.
body: {} # More request fields, such as {temperature: 0}, or `dimensions` for embeddings.

agent: false # Plays coding agents' sessions, with replies clipped to 2,048 tokens and pauses to 30 s.
shrink: 1 # Divides their sizes and pauses, or a trace's sizes.
endpoint: chat # Or embeddings, or rerank, whose query has 16 tokens.
texts: 1 # How many texts of input_tokens such a request holds.

metric: e2e # What the verdict rests on: e2e, ttft or tpot.
objective: {ttft_s: 2, tpot_s: 0.1, share: 0.95} # The limits of a good request (also e2e_s), and the share that must be good.
thresholds: [] # Such as ["ttft_p95_s<2"]. Too few samples is a miss. A sweep is judged at its highest rate.
