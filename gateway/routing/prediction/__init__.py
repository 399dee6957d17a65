"""How long a request will take: its size, a target's speed and cache, and the cost that follows from them."""
