"""Reads an OpenAI request into what the engine takes: typed fields, chat messages and a grammar. It does no I/O."""
