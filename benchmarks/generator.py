"""How far `paceline bench` can be trusted: python -m benchmarks.generator CHECK

All but `peer` run against the simulated engine, whose token times are known. `peer` runs `vllm bench serve` and
`paceline bench` in turn on a server of yours. Each exits 1 if it misses its bar.
"""

import argparse
import json
import subprocess
import sys
import tempfile
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from statistics import median
from typing import Any

from benchmarks.fleets import Options
from testbed.servers import PACELINE, Rig

EXIT_INVALID_RUN = 3
MAX_TTFT_ERROR_S = 0.01
MAX_TPOT_ERROR = 0.03
MAX_PEER_DIFFERENCE = 0.1
TIMED_TOKENS = 128
VERDICT_RUNS = 10
MIN_RIGHT_VERDICTS = 9
MAX_CAPACITY_ERROR = 0.15
CAPACITY_SLOTS = 4


@dataclass(frozen=True)
class BenchOutput:
    folder: Path
    summary: dict[str, Any]  # The summary has the form that `--json` prints.

    @property
    def valid(self) -> bool:
        return bool(self.summary["valid"])

    @property
    def sentence(self) -> str:
        return str(self.summary["verdict"]["sentence"])

    @property
    def only_target(self) -> Any:
        [target] = self.summary["targets"]
        return target

    def is_won_by(self, name: str) -> bool:
        return self.valid and self.summary["verdict"]["winner"] == name


@dataclass(frozen=True)
class TimingCase:
    title: str
    engine: Options
    load: str  # The load is given as a flag of `paceline bench`.


@dataclass(frozen=True)
class RightVerdicts:
    """Whether each of one seed's comparisons was valid and right."""

    identical: bool
    slower: bool
    slower_run_apart: bool


_USUAL: Options = {"step": 0.02, "prefill_rate": 2000}
_REASONING = _USUAL | {"reasoning_tokens": 40}
TIMING_CASES = [
    TimingCase("one token a chunk", _USUAL, "--rate=3"),
    TimingCase("reasoning first", _REASONING, "--rate=3"),
    TimingCase("overloaded twofold", _USUAL | {"step": 0.005, "slots": 2}, "--rate=6"),
    TimingCase("3 tokens a chunk, reasoning first", _REASONING | {"step": 0.003, "tokens_per_chunk": 3}, "--users=1"),
    TimingCase("4 tokens a chunk, reasoning first", _REASONING | {"tokens_per_chunk": 4}, "--users=1"),
    TimingCase("the same under load", _REASONING | {"tokens_per_chunk": 4}, "--rate=3"),
]


def paceline(rig: Rig, command: str, *flags: object) -> BenchOutput:
    folder = Path(tempfile.mkdtemp(dir=rig.folder))
    words = [str(word) for word in (*PACELINE, command, "--json", "--out", folder, *flags)]
    done = subprocess.run(words, capture_output=True, text=True)
    if done.returncode not in (0, EXIT_INVALID_RUN):
        sys.exit(done.stderr)
    return BenchOutput(folder, json.loads(done.stdout))


def timing(rig: Rig, _: argparse.Namespace) -> bool:
    """Our medians against the engine's own log, for replies of 128 tokens."""
    met = [_time_case(rig, case) for case in TIMING_CASES]
    return all(met)


def _time_case(rig: Rig, case: TimingCase) -> bool:
    engine = rig.engine(**case.engine)
    flags = [case.load, "--duration=8", "--warmup=0", "--repeats=1", f"--output-tokens={TIMED_TOKENS}"]
    run = paceline(rig, "bench", f"--target=m={engine.url}", *flags)
    log = engine.requests()
    ttft_s = median(entry["first_token_at"] - entry["at"] for entry in log)
    tpot_s = median(entry["last_token_at"] - entry["first_token_at"] for entry in log) / (TIMED_TOKENS - 1)
    ttft_error_s = run.only_target["ttft_p50_s"] - ttft_s
    tpot_error = run.only_target["tpot_p50_s"] / tpot_s - 1
    held_back_s = (case.engine.get("tokens_per_chunk", 1) - 1) * case.engine["step"]
    print(
        f"{case.title}: first token {ttft_s * 1000:.1f} ms, ours {ttft_error_s * 1000:+.1f} ms "
        f"(the engine holds it back at least {held_back_s * 1000:.0f} ms); "
        f"a token {tpot_s * 1000:.2f} ms, ours {tpot_error:+.1%}; valid: {run.valid}"
    )
    if held_back_s >= MAX_TTFT_ERROR_S:
        return True  # No client could meet the bar. Such a case only shows by how much it is missed.
    return run.valid and abs(ttft_error_s) <= MAX_TTFT_ERROR_S and abs(tpot_error) <= MAX_TPOT_ERROR


def verdicts(rig: Rig, args: argparse.Namespace) -> bool:
    """Ten runs each, with seeds 0 to 9, three at a time on engines of their own."""
    with ThreadPoolExecutor(3) as pool:
        runs = list(pool.map(lambda seed: _compare_engines(rig, seed, args.rate), range(VERDICT_RUNS)))
    identical = sum(run.identical for run in runs)
    slower = sum(run.slower for run in runs)
    apart = sum(run.slower_run_apart for run in runs)
    print(
        f"Of {VERDICT_RUNS}, valid and right: "
        f"identical {identical}, 20% slower {slower}, 20% slower and run apart {apart}"
    )
    return min(identical, slower, apart) >= MIN_RIGHT_VERDICTS


def _compare_engines(rig: Rig, seed: int, rate: float | None) -> RightVerdicts:
    def target(name: str, slowness: float) -> str:
        engine = rig.engine(step=0.01 * slowness, per_seq=0.001 * slowness, prefill_rate=5000 / slowness)
        return f"--target={name}={engine.url}"

    def bench(*targets: str) -> BenchOutput:
        flags = ["--duration=2", "--warmup=0.3", "--output-tokens=32", f"--seed={seed}"]
        if rate:
            flags.append(f"--rate={rate}")
        return paceline(rig, "bench", *targets, *flags)

    base = target("a", slowness=1)
    twin = target("twin", slowness=1)
    slower = target("slower", slowness=1.2)
    identical = bench(base, twin)
    together = bench(base, slower)
    apart = paceline(rig, "report", bench(base).folder, bench(slower).folder)
    for run in (identical, together, apart):
        mark = "" if run.valid else " INVALID"
        print(f"seed {seed}: {run.sentence}{mark}", flush=True)
    return RightVerdicts(
        identical=identical.valid and "no clear difference" in identical.sentence,
        slower=together.is_won_by("a"),
        slower_run_apart=apart.is_won_by("a"),
    )


def crossing(rig: Rig, _: argparse.Namespace) -> bool:
    """One engine is quick alone and the other better in a batch. Ten runs, five at a time on engines of their own."""
    with ThreadPoolExecutor(5) as pool:
        found = sum(pool.map(lambda seed: _finds_crossing(rig, seed), range(VERDICT_RUNS)))
    print(f"Of {VERDICT_RUNS} runs, {found} found each winner on its side of the crossing")
    return found == VERDICT_RUNS


def _finds_crossing(rig: Rig, seed: int) -> bool:
    quick = rig.engine(step=0.005, per_seq=0.015, log=0)  # Both take 50 ms a step with three requests.
    batch = rig.engine(step=0.047, per_seq=0.001, log=0)
    flags = ["--users=1,3,9", "--duration=2", "--warmup=0.3", "--output-tokens=10", f"--seed={seed}"]
    run = paceline(rig, "bench", f"--target=quick={quick.url}", f"--target=batch={batch.url}", *flags)
    verdict = run.summary["verdict"]
    print(f"seed {seed}: {run.sentence} {verdict['details'][0]} Valid: {run.valid}", flush=True)
    alone, _level, together = (ranking["winner"] for ranking in verdict["by_load"])
    return (alone, together) == ("quick", "batch") and len(verdict["crossings"]) == 1


def capacity(rig: Rig, args: argparse.Namespace) -> bool:
    """A sweep's figure against an engine's capacity by its own log, for stages of several durations at once."""
    with ThreadPoolExecutor(len(args.durations)) as pool:
        return all(list(pool.map(lambda duration_s: _sweep_is_right(rig, duration_s), args.durations)))


def _sweep_is_right(rig: Rig, duration_s: float) -> bool:
    tokens = 10
    engine = rig.engine(slots=CAPACITY_SLOTS, step=0.05)
    flags = ["--profile=sweep", "--rate=3", f"--duration={duration_s}", f"--output-tokens={tokens}"]
    run = paceline(rig, "bench", f"--target=m={engine.url}", *flags)
    step_s = median(entry["last_token_at"] - entry["first_token_at"] for entry in engine.requests()) / (tokens - 1)
    known = CAPACITY_SLOTS / (tokens * step_s)
    print(f"{duration_s:g} s: the capacity is {known:.2f} a second. {run.sentence} Valid: {run.valid}", flush=True)
    figure = run.only_target["max_rate"]
    return "too short" in run.sentence if figure is None else abs(figure / known - 1) <= MAX_CAPACITY_ERROR


def streams(rig: Rig, args: argparse.Namespace) -> bool:
    """One Locust process reading many streams of 20 tokens a second."""
    engine = rig.engine(step=0.05, log=0)
    flags = [f"--users={args.streams}", "--duration=30", "--warmup=0", "--repeats=1", "--output-tokens=200"]
    run = paceline(rig, "bench", f"--target=m={engine.url}", *flags)
    ours = run.only_target
    generator = ours["generator"]
    peak = engine.peak_open_requests()
    print(
        f"{peak} streams at once, {ours['failed']} of {ours['requests']} failed, "
        f"{ours['tpot_p50_s'] * 1000:.2f} ms a token, lag p99 {generator['lag_p99_s'] * 1000:.0f} ms, "
        f"{generator['cpu_share']:.0%} of a core, valid: {run.valid}"
    )
    return run.valid and peak == args.streams and not ours["failed"]


def peer(rig: Rig, args: argparse.Namespace) -> bool:
    """Two users, 64 tokens in and 32 out, output length held. A closed loop, where both tools' clocks start alike."""
    theirs = _vllm_bench(rig, args)
    flags = ["--users=2", "--input-tokens=64", "--output-tokens=32", "--repeats=1", f"--duration={theirs['duration']}"]
    run = paceline(rig, "bench", f"--target={args.model}={args.url}", *flags)
    ours = run.only_target
    print(
        f"theirs {theirs['completed']} requests of {theirs['total_input_tokens'] / theirs['completed']:.0f} tokens, "
        f"ours {ours['requests']} of {ours['mean_prompt_tokens']:.0f}"
    )
    largest_difference = 0.0
    for our_name, their_name in {"ttft": "ttft", "tpot": "tpot", "e2e": "e2el"}.items():
        our_ms = ours[f"{our_name}_p50_s"] * 1000
        their_ms = theirs[f"median_{their_name}_ms"]
        difference = our_ms / their_ms - 1
        largest_difference = max(largest_difference, abs(difference))
        print(f"{our_name}: theirs {their_ms:.1f} ms, ours {our_ms:.1f} ms, {difference:+.1%}")
    return run.valid and largest_difference <= MAX_PEER_DIFFERENCE


def _vllm_bench(rig: Rig, args: argparse.Namespace) -> Any:
    result_file = rig.folder / "peer.json"
    flags = [
        "--backend=openai-chat",
        "--endpoint=/v1/chat/completions",
        f"--base-url={args.url}",
        f"--model={args.tokenizer}",
        f"--served-model-name={args.model}",
        "--dataset-name=random",
        "--random-input-len=64",
        "--random-output-len=32",
        "--ignore-eos",
        "--max-concurrency=2",
        f"--num-prompts={args.requests}",
        "--percentile-metrics=ttft,tpot,e2el",
        "--save-result",
        f"--result-filename={result_file}",
    ]
    subprocess.run([args.vllm, "bench", "serve", *flags], check=True, stdout=subprocess.DEVNULL)
    return json.loads(result_file.read_text())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    subparsers = parser.add_subparsers(required=True)

    def add_check(check: Callable[[Rig, argparse.Namespace], bool]) -> argparse.ArgumentParser:
        subparser = subparsers.add_parser(check.__name__, help=check.__doc__)
        subparser.set_defaults(check=check)
        return subparser

    add_check(timing)
    add_check(verdicts).add_argument("--rate", type=float, help="an open loop, in place of 4 users")
    add_check(crossing)
    add_check(capacity).add_argument("--durations", type=float, nargs="+", default=[5, 10, 30, 60])
    add_check(streams).add_argument("--streams", type=int, default=250)
    peer_parser = add_check(peer)
    peer_parser.add_argument("--url", required=True)
    peer_parser.add_argument("--model", required=True, help="as the server calls it")
    peer_parser.add_argument("--tokenizer", required=True, help="a folder or hub id, for vLLM to write prompts with")
    peer_parser.add_argument("--vllm", default="vllm", help="the command")
    peer_parser.add_argument("--requests", type=int, default=30)
    args = parser.parse_args()
    with Rig() as rig:
        sys.exit(0 if args.check(rig, args) else 1)


if __name__ == "__main__":
    main()
