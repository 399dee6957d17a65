"""Turns generated tokens into OpenAI's chunks: text, stop strings, reasoning, tool calls and usage."""
