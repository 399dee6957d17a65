description: Short prompts and long replies with thinking on, to measure decode.
users: 4
input_tokens: 100
output_tokens: 1500
body: {chat_template_kwargs: {enable_thinking: true}}
duration_s: 60
metric: tpot
