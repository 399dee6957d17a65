"""The dashboards as the JSON that Grafana provisions."""

import json
from pathlib import Path

from grafana_foundation_sdk.cog.encoder import JSONEncoder

from dashboards.backends import backends
from dashboards.load_test import load_test
from dashboards.overview import overview
from dashboards.panels import UID_PREFIX
from dashboards.routing import routing

FOLDER = Path(__file__).parent / "grafana" / "dashboards"


def files() -> dict[str, str]:
    """The text of each dashboard, by its file's name."""
    texts = {}
    for board in (overview(), backends(), routing(), load_test()):
        name = str(board.uid).removeprefix(UID_PREFIX)
        texts[f"{name}.json"] = json.dumps(board, cls=JSONEncoder, indent=2) + "\n"
    return texts
