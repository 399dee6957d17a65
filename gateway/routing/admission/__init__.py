"""Which targets may take a request, whether they would be in time, and the order in which requests wait."""
