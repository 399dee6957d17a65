"""Engines behind one protocol: `base` defines it, and `registry` builds a backend from its config."""
