"""What runs in the gateway's child processes: `main` serves one checkpoint, and `grammar_trial` tries grammars.

A job arrives on the `channel` and waits in `jobs`. `model` turns it into prompts, one of the `engines` generates its
tokens, and `output` turns those into chunks. A checkpoint that embeds or reranks is served by `pooling` instead.
"""
