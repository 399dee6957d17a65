"""Recorded traffic as times, sizes and shared prefixes, without any text. files.py is the way in."""
