"""Measurements of the gateway from outside. docs/performance.md has the figures."""
