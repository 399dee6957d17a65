description: Conversations that grow turn by turn, so that a prefix cache helps as it would in use.
users: 4
turns: [3, 6]
think_s: 1
input_tokens: [20, 80]
output_tokens: [40, 120]
duration_s: 20
metric: ttft
