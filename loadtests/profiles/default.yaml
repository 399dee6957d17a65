description: Single questions from a few users. A closed loop, so that it overloads no target however slow.
users: 4
input_tokens: 128
output_tokens: 64
duration_s: 10
repeats: 3
