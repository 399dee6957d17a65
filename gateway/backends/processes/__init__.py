"""Engines that run as the gateway's own processes: how they are started, watched and ended."""
