"""The two ways to run a checkpoint: continuous batching, and one request at a time."""
