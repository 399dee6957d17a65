description: Batches of passages to embed, as when a collection is indexed.
endpoint: embeddings
users: 4
texts: 16
input_tokens: [64, 256]
objective: {e2e_s: 2}
