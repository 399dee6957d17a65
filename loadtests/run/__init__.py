"""One benchmark run: its set-up, its schedule of stages, the Locust processes and the records that they write."""
