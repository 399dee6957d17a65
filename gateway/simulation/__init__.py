"""The router on a fake clock, for `paceline plan`, the routing tests and the benchmarks. fleet.py is the way in."""
