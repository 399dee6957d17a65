"""Simulated engines and the rig that starts them, which the tests and the benchmarks share."""
