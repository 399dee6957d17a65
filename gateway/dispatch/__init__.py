"""Where decisions meet effects: the fleet of backends, their probes, and each request's life."""
