description: An hour of steady traffic for each target. Its repeats show drift, and errors fail it.
rate: 1
input_tokens: [64, 512]
output_tokens: [32, 256]
warmup_s: 10
duration_s: 600
repeats: 6
thresholds: ["error_rate<0.001"]
