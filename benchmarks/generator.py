"""How far `paceline bench` can be trusted: python -m benchmarks.generator {timing,verdicts,streams,peer}

The first three run against the simulated engine, whose token times are known. `peer` runs `vllm bench serve` and
`paceline bench` in turn on a server of yours. Each exits 1 if it misses its bar.
"""

import argparse
import json
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from statistics import median

from testbed.servers import PACELINE, Rig


def paceline(rig, command, *flags):
    """The summary, and the folder that it is in."""
    folder = Path(tempfile.mkdtemp(dir=rig.folder))
    words = [str(word) for word in (*PACELINE, command, "--json", "--out", folder, *flags)]
    done = subprocess.run(words, capture_output=True, text=True)
    if done.returncode not in (0, 3):
        sys.exit(done.stderr)
    return json.loads(done.stdout), folder


def timing(rig, _):
    """Our medians against the engine's own log, for replies of 128 tokens."""
    usual, fours = {"step": 0.02, "prefill_rate": 2000}, {"tokens_per_chunk": 4, "reasoning_tokens": 40}
    cases = {
        "one token a chunk": (usual, "--rate=3"),
        "reasoning first": (usual | {"reasoning_tokens": 40}, "--rate=3"),
        "overloaded twofold": (usual | {"step": 0.005, "slots": 2}, "--rate=6"),
        "3 tokens a chunk, reasoning first": (usual | fours | {"step": 0.003, "tokens_per_chunk": 3}, "--users=1"),
        "4 tokens a chunk, reasoning first": (usual | fours, "--users=1"),
        "the same under load": (usual | fours, "--rate=3"),
    }
    met = True
    for name, (options, load) in cases.items():
        engine = rig.engine(**options)
        flags = [load, "--duration=8", "--warmup=0", "--repeats=1", "--output-tokens=128"]
        summary, _ = paceline(rig, "bench", f"--target=m={engine.url}", *flags)
        ours, log = summary["targets"][0], engine.requests()
        ttft_s = median(each["first_token_at"] - each["at"] for each in log)
        tpot_s = median((each["last_token_at"] - each["first_token_at"]) / 127 for each in log)
        ttft_error_s, tpot_error = ours["ttft_p50_s"] - ttft_s, ours["tpot_p50_s"] / tpot_s - 1
        held_s = (options.get("tokens_per_chunk", 1) - 1) * options["step"]
        print(
            f"{name}: first token {ttft_s * 1000:.1f} ms, ours {ttft_error_s * 1000:+.1f} ms "
            f"(the engine holds it back at least {held_s * 1000:.0f} ms); "
            f"a token {tpot_s * 1000:.2f} ms, ours {tpot_error:+.1%}; valid: {summary['valid']}"
        )
        if held_s < 0.01:  # otherwise no client could meet the bar: these cases show by how much
            met &= summary["valid"] and abs(ttft_error_s) <= 0.01 and abs(tpot_error) <= 0.03
    return met


def verdicts(rig, args):
    """Ten runs each, with seeds 0 to 9, three at a time on engines of their own."""

    def engine(name, slowness):
        options = {"step": 0.01 * slowness, "per_seq": 0.001 * slowness, "prefill_rate": 5000 / slowness}
        return f"--target={name}={rig.engine(**options).url}"

    def one(seed):
        load = ["--duration=2", "--warmup=0.3", "--output-tokens=32", f"--seed={seed}"]
        load += ["--rate", args.rate] if args.rate else []
        a, twin, slower = engine("a", 1), engine("twin", 1), engine("slower", 1.2)
        same, _ = paceline(rig, "bench", a, twin, *load)
        together, _ = paceline(rig, "bench", a, slower, *load)
        folders = [paceline(rig, "bench", target, *load)[1] for target in (a, slower)]
        apart, _ = paceline(rig, "report", *folders)
        for summary in (same, together, apart):
            print(f"seed {seed}: {summary['verdict']['sentence']}{'' if summary['valid'] else ' INVALID'}", flush=True)
        return (
            same["valid"] and "no clear difference" in same["verdict"]["sentence"],
            *(summary["valid"] and summary["verdict"]["winner"] == "a" for summary in (together, apart)),
        )

    with ThreadPoolExecutor(3) as pool:
        counts = [sum(column) for column in zip(*pool.map(one, range(10)), strict=True)]
    print("Of 10, valid and right: identical {}, 20% slower {}, 20% slower and run apart {}".format(*counts))
    return min(counts) >= 9


def streams(rig, args):
    """One Locust process reading many streams of 20 tokens a second."""
    engine = rig.engine(step=0.05, log=0)
    load = ["--users", args.streams, "--duration", 30, "--warmup", 0, "--repeats", 1, "--output-tokens", 200]
    summary, _ = paceline(rig, "bench", f"--target=m={engine.url}", *load)
    ours, peak = summary["targets"][0], engine.get("/_log").json()["peak"]
    print(
        f"{peak} streams at once, {ours['failed']} of {ours['requests']} failed, {ours['tpot_p50_s'] * 1000:.2f} ms a "
        f"token, lag p99 {ours['generator']['lag_p99_s'] * 1000:.0f} ms, {ours['generator']['cpu_share']:.0%} of a "
        f"core, valid: {summary['valid']}"
    )
    return summary["valid"] and peak == args.streams and not ours["failed"]


def peer(rig, args):
    """Two users, 64 tokens in and 32 out, output length held. A closed loop, where both tools' clocks start alike."""
    theirs_file = rig.folder / "peer.json"
    command = [
        *(args.vllm, "bench", "serve", "--backend=openai-chat", "--endpoint=/v1/chat/completions"),
        *(f"--base-url={args.url}", f"--model={args.tokenizer}", f"--served-model-name={args.model}"),
        *("--dataset-name=random", "--random-input-len=64", "--random-output-len=32", "--ignore-eos"),
        *("--max-concurrency=2", f"--num-prompts={args.requests}", "--percentile-metrics=ttft,tpot,e2el"),
        *("--save-result", f"--result-filename={theirs_file}"),
    ]
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
    theirs = json.loads(theirs_file.read_text())
    load = ["--users", 2, "--input-tokens", 64, "--output-tokens", 32, "--repeats", 1, "--duration", theirs["duration"]]
    summary, _ = paceline(rig, "bench", f"--target={args.model}={args.url}", *load)
    ours = summary["targets"][0]
    print(
        f"theirs {theirs['completed']} requests of {theirs['total_input_tokens'] / theirs['completed']:.0f} tokens, "
        f"ours {ours['requests']} of {ours['mean_prompt_tokens']:.0f}"
    )
    errors = []
    for our_name, their_name in (("ttft", "ttft"), ("tpot", "tpot"), ("e2e", "e2el")):
        our_ms, their_ms = ours[f"{our_name}_p50_s"] * 1000, theirs[f"median_{their_name}_ms"]
        errors.append(our_ms / their_ms - 1)
        print(f"{our_name}: theirs {their_ms:.1f} ms, ours {our_ms:.1f} ms, {errors[-1]:+.1%}")
    return summary["valid"] and max(map(abs, errors)) <= 0.1


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    subparsers, commands = parser.add_subparsers(required=True), {}
    for check in (timing, verdicts, streams, peer):
        commands[check] = subparsers.add_parser(check.__name__, help=check.__doc__.replace("%", "%%"))
        commands[check].set_defaults(check=check)
    commands[verdicts].add_argument("--rate", type=float, help="an open loop, in place of 4 users")
    commands[streams].add_argument("--streams", type=int, default=250)
    commands[peer].add_argument("--url", required=True)
    commands[peer].add_argument("--model", required=True, help="as the server calls it")
    commands[peer].add_argument("--tokenizer", required=True, help="a folder or hub id, for vLLM to write prompts with")
    commands[peer].add_argument("--vllm", default="vllm", help="the command")
    commands[peer].add_argument("--requests", type=int, default=30)
    args = parser.parse_args()
    with Rig() as rig:
        sys.exit(0 if args.check(rig, args) else 1)


if __name__ == "__main__":
    main()
