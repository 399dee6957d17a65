"""The backends in service: starting, probing, replacing and stopping them, and reporting on them."""
