description: Coding agents, with long prompts that grow, short replies, and pauses for tools.
agent: true
users: 4
ramp_s: 10
duration_s: 120
metric: ttft
objective: {ttft_s: 10, tpot_s: 0.1}
