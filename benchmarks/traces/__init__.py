"""Reads the public traces from a user's folder. benchmarks/replay.py says where they come from."""
