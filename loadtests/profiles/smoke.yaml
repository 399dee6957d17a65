description: A few seconds, to see that every target answers.
users: 1
input_tokens: 32
output_tokens: 16
warmup_s: 0.5
duration_s: 3
repeats: 1
