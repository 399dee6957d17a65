"""Decides, before any weights are read, where a checkpoint would run and whether it fits there.

The worker picks the device and sizes the cache. The gateway, which knows of every worker, accounts for the memory.
"""
