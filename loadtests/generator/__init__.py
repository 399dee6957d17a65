"""The only code that runs inside Locust. Importing Locust patches the standard library, so the commands never do.

The master, or a lone Locust, conducts: it takes the targets in turn and stores the measurements. Each worker, or that
lone Locust, plays its share of the profile's users or arrivals.
"""
