description: Searches for the highest rate at which the objective holds.
sweep: true
rate: 1
input_tokens: 128
output_tokens: 64
duration_s: 30
repeats: 1
objective: {ttft_s: 2, tpot_s: 0.1, share: 0.95}
