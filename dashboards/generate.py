"""The dashboards as the JSON that Grafana provisions."""

import json
from pathlib import Path

from grafana_foundation_sdk.cog.encoder import JSONEncoder

from dashboards.backends import backends
from dashboards.load_test import load_test
from dashboards.overview import overview
from dashboards.routing import routing

FOLDER = Path(__file__).parent / "grafana" / "dashboards"


def files() -> dict[str, str]:
    boards = [build() for build in (overview, backends, routing, load_test)]
    return {
        f"{str(board.uid).removeprefix('paceline-')}.json": json.dumps(board, cls=JSONEncoder, indent=2) + "\n"
        for board in boards
    }
