"""Reads the JSON values or table rows of a file that a user brings, one at a time."""
