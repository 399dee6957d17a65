description: A question about a new four-second clip each time.
users: 1
media: video
media_pixels: 224
input_tokens: 32
output_tokens: 64
duration_s: 30
metric: ttft
objective: {ttft_s: 10, tpot_s: 0.1}
