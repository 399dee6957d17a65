"""The Paceline gateway. Its Python modules are internal: the public surface is in docs/architecture.md."""
