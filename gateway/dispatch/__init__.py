"""Carries out the router's decisions for one request: it waits, calls backends and relays the reply."""
