"""Shows how often `bench compare` is right about results with the reference workload.

    cargo build --release --bins --examples
    python3 benches/stored_trials.py measure FOLDER [--rounds 20] [--minutes 60]
    python3 benches/stored_trials.py judge FOLDER

Each round measures each model once as it is, and some rounds also with a slowdown planted in its
worker. Every fourth round runs beside a bursty load. Run nothing else meanwhile.
"""

import argparse
import itertools
import json
import math
import multiprocessing
import statistics
import subprocess
import time
from pathlib import Path
from typing import Any

from gate_trials import ROOT, hog, slowed_worker

THRESHOLDS = {"lfm2.5-4bit": 0.1, "smollm2-135m-4bit": 0.2}
# Each kind of invocation comes once in so many rounds.
PERIODS = {"same": 1, "slower": 3, "twice": 5}


def slowdowns(model: str) -> dict[str, float]:
    """Factors on every time. "slower" makes TTFT worse by 2.5 times the threshold."""
    return {"same": 1.0, "slower": 1 + 2.5 * THRESHOLDS[model], "twice": 2.0}


def measure(options: argparse.Namespace) -> None:
    options.folder.mkdir(parents=True, exist_ok=True)
    start = time.monotonic()
    for number in range(options.rounds):
        due_s = 60 * options.minutes * number / options.rounds
        time.sleep(max(0, start + due_s - time.monotonic()))
        neighbour = multiprocessing.Process(target=hog, args=[number], daemon=True)
        if number % 4 == 3:
            neighbour.start()
        for model in THRESHOLDS:
            for kind, factor in slowdowns(model).items():
                if number % PERIODS[kind]:
                    continue
                work = f"run -m {model} --synthetic -p 47:33 --runs 2 --warmup 0"
                worker = ["--worker", slowed_worker(options.bench, factor)]
                out = ["--out", options.folder / f"{model}.{kind}.{number}.json"]
                command = [options.bench, *work.split(), "--reference-workload", *worker, *out]
                subprocess.run(command, capture_output=True, check=True)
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

    print("| model | metric | spread | relative | between | false | no worse | caught | passed |")
    for model in THRESHOLDS:
        kinds = list(PERIODS)
        files = {kind: sorted(options.folder.glob(f"{model}.{kind}.*")) for kind in kinds}
        pairs = {kind: itertools.product(files["same"], files[kind]) for kind in kinds}
        found = {
            kind: [compare(model, base, new) for base, new in pairs[kind] if base != new]
            for kind in kinds
        }
        passed = share([each["outcome"] for each in found["twice"]], "pass", "inconclusive")
        for index, (field, name) in enumerate([("ttft_ms", "ttft"), ("decode_tps", "decode")]):
            same, slower = (
                [each["cases"][0]["metrics"][index]["verdict"] for each in found[kind]]
                for kind in kinds[:2]
            )
            cells = [spread(files["same"], field, name), share(same, "regression")]
            cells += [share(same, "no_change", "improvement"), share(slower, "regression"), passed]
            print(f"| {model} | {field} | {' | '.join(cells)} |")


def main() -> None:
    steps = {"measure": measure, "judge": judge}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("step", choices=steps)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--rounds", type=int, default=20)
    parser.add_argument("--minutes", type=float, default=60)
    parser.add_argument("--bench", default=str(ROOT / "target/release/bench"))
    options = parser.parse_args()
    steps[options.step](options)


if __name__ == "__main__":
    main()
