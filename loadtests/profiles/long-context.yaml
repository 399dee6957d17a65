description: Long prompts that share nothing, to measure prefill.
users: 2
input_tokens: [8000, 16000]
output_tokens: 64
duration_s: 60
metric: ttft
objective: {ttft_s: 10, tpot_s: 0.1}
