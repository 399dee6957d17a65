"""Embedding models and rerankers. They read each text once, and generate nothing."""
