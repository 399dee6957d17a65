"""One benchmark run: its options, its preparation, its schedule of stages and its Locust processes."""
