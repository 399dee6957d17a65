"""The YAML config: its schema, and loading it with errors that say what to fix."""
