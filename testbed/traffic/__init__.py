"""Traffic that is built from the rows of a trace, recorded or generated. scenarios.py is the way in."""
