"""Shows how often `bench compare` is right about results with the reference workload.

    cargo build --release --bins --examples
    python3 benches/stored_trials.py measure FOLDER [--rounds 20] [--share 1/1]
    python3 benches/stored_trials.py judge FOLDER

Each round measures each model once as it is, and some rounds also with a slowdown planted in its
worker. Every fourth round runs beside a bursty load. With `--share 2/8` it measures only the second
of every eight rounds, so that several of these can run at once, each under `taskset`.
"""

import argparse
import itertools
import json
import math
import multiprocessing
import os
import statistics
import subprocess
from pathlib import Path
from typing import Any

from gate_trials import ROOT, hog, slowed_worker

THRESHOLDS = {"lfm2.5-4bit": 0.1, "smollm2-135m-4bit": 0.2}
# Each kind of invocation comes once in so many rounds.
PERIODS = {"same": 1, "slower": 3, "late": 3, "twice": 5}
OUTPUT_TOKENS = 128


def slowdowns(model: str) -> dict[str, tuple[float, int]]:
    """A factor on each step's time, and the first token that has it. "slower" makes every time
    worse by 2.5 times the threshold, and "late" puts all of that in the reply's second half."""
    extra = 2.5 * THRESHOLDS[model]
    late = (1 + 2 * extra, OUTPUT_TOKENS // 2)
    return {"same": (1.0, 0), "slower": (1 + extra, 0), "late": late, "twice": (2.0, 0)}


def measure(options: argparse.Namespace) -> None:
    options.folder.mkdir(parents=True, exist_ok=True)
    share, shares = map(int, options.share.split("/"))
    for number in range(share - 1, options.rounds, shares):
        neighbour = multiprocessing.Process(target=hog, args=[number], daemon=True)
        if number % 4 == 3:
            neighbour.start()
        for model in THRESHOLDS:
            for place, (kind, (factor, first_token)) in enumerate(slowdowns(model).items()):
                out = options.folder / f"{model}.{kind}.{number}.json"
                if (number + place) % PERIODS[kind] or out.exists():
                    continue
                work = f"run -m {model} --synthetic -p 47:{OUTPUT_TOKENS} --runs 3 --warmup 0"
                worker = f"{slowed_worker(options.bench, factor)} {first_token}"
                command = [options.bench, *work.split(), "--reference-workload", "--worker", worker]
                command += ["--json", "--out", os.devnull]
                out.write_bytes(subprocess.run(command, capture_output=True, check=True).stdout)
        if neighbour.is_alive():
            neighbour.kill()


def spread(files: list[Path], field: str, relative_field: str) -> str:
    """The standard deviation of the logarithm: as measured, over the reference, and the part of
    that which the workers' own scatter does not explain."""
    cases = [json.loads(file.read_text())["results"][0] for file in files]
    measured = [math.log(case[field]["p50"]) for case in cases]
    relative, squared_errors = [], []
    for case in cases:
        logs = sorted(math.log(worker[relative_field]) for worker in case["reference"]["workers"])
        # As `compare` does: a trimmed mean, and its error from the winsorized values.
        kept = logs[len(logs) // 5 : len(logs) - len(logs) // 5]
        winsorized = [min(max(log, kept[0]), kept[-1]) for log in logs]
        squares = statistics.variance(winsorized) * (len(logs) - 1)
        relative.append(statistics.mean(kept))
        squared_errors.append(squares / len(kept) / (len(kept) - 1))
    beyond_workers = max(0, statistics.variance(relative) - statistics.mean(squared_errors)) ** 0.5
    spreads = [statistics.stdev(measured), statistics.stdev(relative), beyond_workers]
    return " | ".join(f"{each:.1%}" for each in spreads)


def share(verdicts: list[str], *wanted: str) -> str:
    return f"{sum(verdict in wanted for verdict in verdicts) / len(verdicts):.1%}"


def judge(options: argparse.Namespace) -> None:
    def compare(model: str, base: Path, new: Path) -> Any:
        threshold = f"--threshold={THRESHOLDS[model]:.0%}"
        command = [options.bench, "compare", base, new, threshold, "--json"]
        return json.loads(subprocess.run(command, capture_output=True, check=False).stdout)

    print("| model | metric | spread | relative | between | false | no worse | caught | late |")
    for model in THRESHOLDS:
        files = {kind: sorted(options.folder.glob(f"{model}.{kind}.*")) for kind in PERIODS}
        pairs = {kind: itertools.product(files["same"], files[kind]) for kind in PERIODS}
        found = {
            kind: [compare(model, base, new) for base, new in pairs[kind] if base != new]
            for kind in PERIODS
        }
        for index, (field, name) in enumerate([("ttft_ms", "ttft"), ("decode_tps", "decode")]):
            same, slower, late = (
                [each["cases"][0]["metrics"][index]["verdict"] for each in found[kind]]
                for kind in ("same", "slower", "late")
            )
            cells = [spread(files["same"], field, name), share(same, "regression")]
            cells += [share(same, "no_change", "improvement"), share(slower, "regression")]
            print(f"| {model} | {field} | {' | '.join(cells)} | {share(late, 'regression')} |")
        for kind, comparisons in found.items():
            passed = sum(each["passed"] for each in comparisons)
            print(f"{kind}: {len(files[kind])} invocations, {passed} of {len(comparisons)} passed")


def main() -> None:
    steps = {"measure": measure, "judge": judge}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("step", choices=steps)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--rounds", type=int, default=20)
    parser.add_argument("--share", default="1/1")
    parser.add_argument("--bench", default=str(ROOT / "target/release/bench"))
    options = parser.parse_args()
    steps[options.step](options)


if __name__ == "__main__":
    main()
