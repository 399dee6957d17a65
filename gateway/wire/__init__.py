"""The OpenAI wire format, which every layer speaks: requests, replies and event streams. No I/O."""
