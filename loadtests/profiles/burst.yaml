description: Requests that come in clumps with quiet spells between them.
rate: 2
arrivals: bursty
input_tokens: [64, 256]
output_tokens: [32, 96]
duration_s: 30
metric: ttft
