description: A question about a new picture each time.
users: 2
media: image
media_pixels: 448
input_tokens: 32
output_tokens: 64
duration_s: 20
metric: ttft
objective: {ttft_s: 5, tpot_s: 0.1}
