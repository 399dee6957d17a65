description: Short questions about a few long documents that many requests share.
users: 4
prefix_tokens: 1500
prefixes: 2
input_tokens: [30, 100]
output_tokens: 64
duration_s: 20
metric: ttft
