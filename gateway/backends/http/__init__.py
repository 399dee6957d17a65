"""Engines that are reached over HTTP: one client, one relay, and a dialect for each engine."""
