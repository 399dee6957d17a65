"""Ollama, through its own API. Only there can it be told to refuse a long prompt, which its /v1 would cut."""
