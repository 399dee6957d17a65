"""Metrics, the request log and recent explanations, all fed from one record for each finished request."""
