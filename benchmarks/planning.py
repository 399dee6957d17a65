"""How long `paceline plan` takes, and how much memory, for a made-up request log on eight backends.

    python -m benchmarks.planning [REQUESTS ...]

Arrivals are random, at about half of the fleet's capacity. Half of the requests continue one of the last hundred.
"""

import argparse
import json
import random
import resource
import subprocess
import time
from pathlib import Path

import yaml

from benchmarks.table import print_header, print_row
from gateway.stored.calibration import MeasuredTarget, Sample, write_calibration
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


def fleet_flags(rig: Rig) -> list[str]:
    backends = {name: {"url": f"http://{name}.invalid", "max_concurrency": 64} for name in _STEP_S_BY_BACKEND}
    models = {"m": {"variants": {"base": {"checkpoint": "m", "backends": list(backends)}}}}
    config = rig.write("paceline.yaml", yaml.safe_dump({"backends": backends, "models": models}))
    measured = [
        MeasuredTarget(model="m", variant="base", backend=name, samples=_samples(step_s))
        for name, step_s in _STEP_S_BY_BACKEND.items()
    ]
    write_calibration(rig.folder, measured)
    return ["--config", str(config), "--calibration", str(rig.folder)]


def _samples(step_s: float) -> list[Sample]:
    return [Sample(1000, 200, batch, ttft_s=7 * step_s, tpot_s=step_s * (1 + batch / 20)) for batch in (1, 4, 16) * 10]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("requests", type=int, nargs="*", default=[100_000, 1_000_000])
    args = parser.parse_args()
    print_header("Requests", "Seconds", "CPU seconds", "Peak MB", "Traffic can be")
    cpu_before_s = 0.0
    for requests in sorted(args.requests):  # The peak is that of all runs so far.
        with Rig() as rig:
            log = rig.folder / "requests.log"
            write_log(log, requests)
            command = [*map(str, PACELINE), "plan", "--json", "--trace", str(log), *fleet_flags(rig)]
            began = time.monotonic()
            plan = json.loads(subprocess.check_output(command))
            seconds = time.monotonic() - began
        usage = resource.getrusage(resource.RUSAGE_CHILDREN)
        cpu_s = usage.ru_utime + usage.ru_stime
        cells = (seconds, cpu_s - cpu_before_s, usage.ru_maxrss / 1024)
        print_row(f"{plan['requests']:,}", *(f"{cell:.0f}" for cell in cells), f"{plan['max_scale']:.2f} times")
        cpu_before_s = cpu_s


if __name__ == "__main__":
    main()
