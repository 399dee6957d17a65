"""Load profiles, the Locust file that plays them, and the reports made from their records."""
