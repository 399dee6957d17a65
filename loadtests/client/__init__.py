"""Reaches a gateway or a bare server over HTTP: finding it, choosing its targets and reading its replies."""
