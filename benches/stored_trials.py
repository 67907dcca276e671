"""Shows how often `bench compare` is right about results with the reference workload.

    python3 benches/stored_trials.py measure FOLDER [--rounds 20] [--minutes 60]
    python3 benches/stored_trials.py judge FOLDER

Each round measures each model once as it is, and every third round also with a slowdown planted
in its worker. Every fourth round runs beside a bursty load. Run nothing else meanwhile.
"""

import argparse
import itertools
import json
import math
import multiprocessing
import shlex
import statistics
import subprocess
import sys
import time
from pathlib import Path
from typing import Any

from gate_trials import ROOT, hog

THRESHOLDS = {"lfm2.5-4bit": 0.1, "smollm2-135m-4bit": 0.2}


def slowdowns(model: str) -> dict[str, float]:
    """Factors on every time. The first makes TTFT worse by 2.5 times the threshold."""
    return {"slower": 1 + 2.5 * THRESHOLDS[model], "twice": 2.0}


def measure(options: argparse.Namespace) -> None:
    options.folder.mkdir(parents=True, exist_ok=True)
    relay = [sys.executable, str(ROOT / "tests/support/slowed_bench.py"), options.bench]
    start = time.monotonic()
    for number in range(options.rounds):
        due_s = 60 * options.minutes * number / options.rounds
        time.sleep(max(0, start + due_s - time.monotonic()))
        neighbour = multiprocessing.Process(target=hog, args=[number], daemon=True)
        if number % 4 == 3:
            neighbour.start()
        for model in THRESHOLDS:
            planted = slowdowns(model) if number % 3 == 0 else {}
            for kind, factor in {"same": 1.0, **planted}.items():
                work = f"run -m {model} --synthetic -p 47:33 --runs 2 --warmup 0"
                worker = ["--worker", shlex.join([*relay, str(factor)])]
                out = ["--out", options.folder / f"{model}.{kind}.{number}.json"]
                command = [options.bench, *work.split(), "--reference-workload", *worker, *out]
                subprocess.run(command, capture_output=True, check=True)
        if neighbour.is_alive():
            neighbour.kill()


def spread(files: list[Path], field: str, relative_field: str) -> str:
    """The standard deviation of the logarithm, as measured and over the reference."""
    cases = [json.loads(file.read_text())["results"][0] for file in files]
    measured = [math.log(case[field]["p50"]) for case in cases]
    relative = [
        statistics.mean(math.log(worker[relative_field]) for worker in case["reference"]["workers"])
        for case in cases
    ]
    return f"{statistics.stdev(measured):.1%} | {statistics.stdev(relative):.1%}"


def share(verdicts: list[str], *wanted: str) -> str:
    return f"{sum(verdict in wanted for verdict in verdicts) / len(verdicts):.1%}"


def judge(options: argparse.Namespace) -> None:
    def compare(model: str, base: Path, new: Path) -> Any:
        threshold = f"--threshold={THRESHOLDS[model]:.0%}"
        command = [options.bench, "compare", base, new, threshold, "--json"]
        return json.loads(subprocess.run(command, capture_output=True, check=False).stdout)

    print("| model | metric | spread | over the reference | false | no worse | caught | passed |")
    for model in THRESHOLDS:
        kinds = ["same", *slowdowns(model)]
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
