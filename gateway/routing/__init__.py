"""Routing decisions, given a clock and a snapshot. No I/O, and no engine is named. See docs/routing.md."""
