"""Writes the Grafana dashboards to grafana/dashboards/."""

import argparse

from dashboards.generate import FOLDER, files

argparse.ArgumentParser(description=__doc__).parse_args()
for name, text in files().items():
    (FOLDER / name).write_text(text)
    print(FOLDER / name)
