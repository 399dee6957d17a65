description: A query and the passages that a search found for it, to put in order.
endpoint: rerank
users: 4
texts: 20
input_tokens: [64, 256]
objective: {e2e_s: 2}
