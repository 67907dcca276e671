"""Shows how often `bench gate` and `bench compare` are right on this machine.

    cargo build --release --bins --examples
    python3 benches/gate_trials.py [replay] [itself] [planted] [stored] [turns]

With no names it runs them all, which takes about an hour. Run nothing else meanwhile.
"""

import argparse
import itertools
import json
import multiprocessing
import random
import shlex
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parent.parent
CASE = ["--model", "smollm2-135m-4bit", "--synthetic", "--prompt", "short"]


def json_of(*command: object) -> Any:
    done = subprocess.run([*map(str, command), "--json"], capture_output=True, text=True)
    # A verdict that does not pass has a status of its own, and is printed all the same.
    if not done.stdout:
        raise SystemExit(done.stderr)
    return json.loads(done.stdout)


def slowed_worker(bench: str, factor: float) -> str:
    """The command of a worker whose every step takes `factor` times as long."""
    return shlex.join([str(Path(bench).parent / "examples/slowed_worker"), str(factor)])


def gate(bench: str, *options: object, baseline: Path | None = None) -> tuple[Any, float]:
    start = time.monotonic()
    comparison = json_of(bench, "gate", "--baseline", baseline or bench, *CASE, *options)
    seconds = time.monotonic() - start
    metrics = comparison["cases"][0]["metrics"]
    summary = ", ".join(f"{m['verdict']} {m['change']:+.1%} n={m['samples']}" for m in metrics)
    print(f"  {seconds:.0f} s: {summary}", file=sys.stderr, flush=True)
    return comparison, seconds


def hog(seed: int) -> None:
    """Takes a core for up to two seconds at a time, about a third of the time."""
    generator = random.Random(seed)
    while True:
        end = time.monotonic() + generator.uniform(0.05, 2)
        while time.monotonic() < end:
            pass
        time.sleep(generator.uniform(0.1, 4))


def replay(_bench: str) -> None:
    command = ["cargo", "test", "--release", "--lib", "replay", "--", "--show-output"]
    report = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, check=True).stdout
    print(
        *(line for line in report.splitlines() if line.startswith(("gate,", "compare,"))), sep="\n"
    )


def itself(bench: str) -> None:
    trials = []
    for trial in range(20):
        neighbour = multiprocessing.Process(target=hog, args=[trial], daemon=True)
        if trial % 4 == 3:
            neighbour.start()
        trials.append(gate(bench, "--threshold", "5%"))
        if neighbour.is_alive():
            neighbour.kill()
    outcomes = [comparison["outcome"] for comparison, _ in trials]
    times = [seconds for _, seconds in trials]
    print(
        f"gate against itself, 20 times, 5 beside a hog:"
        f" {outcomes.count('regression')} regressions,"
        f" {20 - outcomes.count('inconclusive')} decided;"
        f" median {statistics.median(times):.0f} s, longest {max(times):.0f} s"
    )


def planted(bench: str) -> None:
    """A live gate at a threshold of 5%, with a minute, for each true rise in time."""
    with tempfile.TemporaryDirectory() as folder:
        baseline = Path(folder, "unslowed")
        baseline.write_text(f"#!/bin/sh\nexec {slowed_worker(bench, 1)}\n")
        baseline.chmod(0o755)
        for percent in (0, 3, 4, 6, 10, 100):
            options = ["--max-time", "1m", "--worker", slowed_worker(bench, 1 + percent / 100)]
            comparison, seconds = gate(bench, *options, baseline=baseline)
            print(f"gate, {percent}% planted: {comparison['outcome']} after {seconds:.0f} s")


def stored(bench: str) -> None:
    with tempfile.TemporaryDirectory() as folder:
        files = [Path(folder, f"{number}.json") for number in range(20)]
        rates = [json_of(bench, "run", *CASE, "--out", file)["results"][0] for file in files]
        pairs = itertools.permutations(files, 2)
        outcomes = [json_of(bench, "compare", *pair)["outcome"] for pair in pairs]
    medians = [case["decode_tps"]["p50"] for case in rates]
    naive = sum(new < 0.95 * base for base, new in itertools.permutations(medians, 2))
    print(
        f"compare, {len(outcomes)} ordered pairs of 20: {outcomes.count('regression')} regressions,"
        f" {outcomes.count('inconclusive')} inconclusive; a plain limit on decode p50 fails {naive}"
    )


def turns(bench: str) -> None:
    """The scatter of the decode ratio, by the length of a turn."""
    ratios: dict[int, list[float]] = {0: [], 16: [], 4: []}
    for tokens in [*ratios, *reversed(ratios)]:
        options = ["--turn-tokens", tokens, "--runs", 999, "--max-time", "20s"]
        ratios[tokens] += gate(bench, *options)[0]["cases"][0]["metrics"][1]["ratios"]
    for tokens, each in ratios.items():
        typical = statistics.median(abs(ratio - 1) for ratio in each)
        print(f"turns of {tokens or 'all'} tokens: half of {len(each)} pairs within {typical:.1%}")


def main() -> None:
    trials = {trial.__name__: trial for trial in (replay, itself, planted, stored, turns)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=list(trials))
    parser.add_argument("--bench", default=str(ROOT / "target/release/bench"))
    options = parser.parse_args()
    for name in options.names:
        trials[name](options.bench)
        sys.stdout.flush()


if __name__ == "__main__":
    main()
