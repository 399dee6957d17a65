"""Paceline's load test, for Locust alone, its web UI, or a master with workers.

    locust -f loadtests/locustfile.py --headless -H http://127.0.0.1:4000 --profile chat

Copies of this file run wherever Paceline is installed, and a master sends it to workers that start with `-f -`.
It therefore holds only this absolute import, which stays the same from one release to the next.
"""

from loadtests.generator.entry import *  # noqa: F403
