"""What every layer shares: OpenAI's wire format, engines' addresses and gauges, and a few helpers for connections.

Only `outbox` and `ports` touch a socket.
"""
