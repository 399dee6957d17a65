"""The code that runs inside Locust. Importing it patches the standard library for gevent, so the commands never do."""
