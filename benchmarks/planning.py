"""How long `paceline plan` takes, and how much memory, for a made-up request log on eight backends.

    python -m benchmarks.planning [REQUESTS ...]

Arrivals are random, at about half of the fleet's capacity. Half of the requests continue one of the last hundred.
The log has the times of a first replay, so `plan` also refits the speeds and checks itself, as it does on a real log.
"""

import argparse
import json
import os
import random
import subprocess
import time
from pathlib import Path

import yaml

from benchmarks.table import print_header, print_row
from gateway.config.load import load_config
from gateway.stored.calibration import MeasuredTarget, Sample, read_calibration, write_calibration
from planner.reading import read_traffic
from planner.replay import replay
from planner.sources import fleet_from_config
from planner.workers import worker_processes
from testbed.servers import PACELINE, Rig

_STEP_S_BY_BACKEND = {f"e{n}": 0.012 if n < 4 else 0.024 for n in range(8)}
_REQUESTS_PER_S = 20
_LONGEST_PROMPT_TOKENS = 8000


def write_log(path: Path, requests: int) -> None:
    rng = random.Random(1)
    at_s = 0.0
    prompts: list[int] = []
    with path.open("w") as log:
        for number in range(requests):
            at_s += rng.expovariate(_REQUESTS_PER_S)
            line = {"time": at_s, "id": str(number), "model": "m", "priority": "normal"}
            earlier = number - rng.randint(1, 100)
            shared_tokens = 0
            if earlier >= 0 and rng.random() < 0.5 and prompts[earlier] < _LONGEST_PROMPT_TOKENS:
                shared_tokens = prompts[earlier]
                line |= {"prefix_of": str(earlier), "prefix_tokens": shared_tokens}
            prompts.append(shared_tokens + rng.randint(200, 1800))
            print(json.dumps(line | {"prompt_tokens": prompts[-1], "output_tokens": rng.randint(20, 380)}), file=log)


def add_times(log: Path, config: Path) -> None:
    fleet = fleet_from_config(load_config(config), read_calibration(config.parent))
    played = replay(fleet, read_traffic([log], users=1), scale=1)
    lines = log.read_text().splitlines()
    with log.open("w") as timed_log:
        for line, (_, trip) in zip(lines, played.trips, strict=True):
            served = {"outcome": "ok", "variant": "base", "backend": trip.backend}
            times = {"ttft_s": trip.ttft_s, "e2e_s": trip.e2e_s}
            print(json.dumps(json.loads(line) | served | times), file=timed_log)


def write_fleet(rig: Rig) -> Path:
    """Returns the config, which has the calibration beside it."""
    backends = {name: {"url": f"http://{name}.invalid", "max_concurrency": 64} for name in _STEP_S_BY_BACKEND}
    models = {"m": {"variants": {"base": {"checkpoint": "m", "backends": list(backends)}}}}
    config = rig.write("paceline.yaml", yaml.safe_dump({"backends": backends, "models": models}))
    measured = [
        MeasuredTarget(model="m", variant="base", backend=name, samples=_samples(step_s))
        for name, step_s in _STEP_S_BY_BACKEND.items()
    ]
    write_calibration(rig.folder, measured)
    return config


def _samples(step_s: float) -> list[Sample]:
    return [Sample(1000, 200, batch, ttft_s=7 * step_s, tpot_s=step_s * (1 + batch / 20)) for batch in (1, 4, 16) * 10]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("requests", type=int, nargs="*", default=[100_000, 1_000_000])
    args = parser.parse_args()
    print_header("Requests", "Seconds", "CPU seconds", "Peak MB", "Traffic can be")
    for requests in args.requests:
        with Rig() as rig:
            config = write_fleet(rig)
            log = rig.folder / "requests.log"
            write_log(log, requests)
            with worker_processes(1) as worker:  # A child's peak memory starts from ours, so ours must stay small.
                worker.submit(add_times, log, config).result()
            _time_plan("--trace", log, "--config", config, "--calibration", rig.folder)


def _time_plan(*flags: str | Path) -> None:
    began = time.monotonic()
    with subprocess.Popen([*PACELINE, "plan", "--json", *flags], stdout=subprocess.PIPE) as process:
        assert process.stdout
        plan = json.load(process.stdout)
        _, _, usage = os.wait4(process.pid, 0)
    cells = (time.monotonic() - began, usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024)
    print_row(f"{plan['requests']:,}", *(f"{cell:.0f}" for cell in cells), f"{plan['max_scale']:.2f} times")


if __name__ == "__main__":
    main()
