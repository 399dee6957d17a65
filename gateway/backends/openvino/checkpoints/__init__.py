"""Finds a checkpoint, downloads it, and says what it is or why it cannot load. The worker and `export` share it."""
