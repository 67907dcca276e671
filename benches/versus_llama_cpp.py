"""Compares the built-in engine with llama-bench: same file, same threads, taking turns.

    python3 benches/versus_llama_cpp.py --llama-bench PATH --suite NAME

Give it a llama-bench that was built for this machine, and run nothing else meanwhile.
It prints a Markdown table. Each ratio is the median over pairs, with the lowest and highest.
The main table, for one of a CPU's instruction sets, comes from speed_table.py.
"""

import argparse
import json
import math
import statistics
import subprocess
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

T = TypeVar("T")
# Tokens a second, in prefill and in decode.
Rates = tuple[float, float]

# Fewer cannot give an interval of 95%.
FEWEST_PAIRS = 6

OTHER_ARCHITECTURES = [
    "smollm3-3b-4bit",
    "granite4-350m-4bit",
    "ministral3-3b-4bit",
    "phi4-mini-4bit",
    "lfm2.5-8b-a1b-4bit",
    "granite4-h-350m-4bit",
]


@dataclass
class Suite:
    models: list[str]
    prompts: list[tuple[int, int]]
    backend: str = "cpu"
    kernels: str = "auto"
    depth: int = 0


SUITES = {
    "lengths": Suite(["lfm2.5-4bit", "qwen3-0.6b-4bit"], [(47, 32), (2048, 32)]),
    "architectures": Suite(OTHER_ARCHITECTURES, [(128, 16)]),
    "depth": Suite(["smollm2-135m-4bit"], [(32, 32)], backend="llama.cpp:cpu", depth=256),
}


def output_of(*command: object) -> str:
    words = [str(word) for word in command]
    done = subprocess.run(words, stdin=subprocess.DEVNULL, capture_output=True, text=True)
    if done.returncode != 0:
        raise SystemExit(f"{' '.join(words)} failed:\n{done.stderr[-2000:]}")
    return done.stdout


def file_of(bench: str, model: str) -> str:
    """A file as it is, or a name's synthetic weights."""
    return (
        model if Path(model).is_file() else output_of(bench, "pull", "--synthetic", model).strip()
    )


def alternate(pairs: int, ours: Callable[[], T], theirs: Callable[[], T]) -> list[tuple[T, T]]:
    """Each side goes first in every other pair."""
    results = []
    for pair in range(pairs):
        first, second = (ours(), theirs()) if pair % 2 == 0 else (theirs(), ours())
        results.append((first, second) if pair % 2 == 0 else (second, first))
    return results


def cells(pairs: list[tuple[float, float]]) -> tuple[str, float]:
    ratios = [ours / theirs for ours, theirs in pairs]
    ours, theirs = (statistics.median(side) for side in zip(*pairs, strict=True))
    ratio = statistics.median(ratios)
    return f"{ours:.1f} | {theirs:.1f} | {ratio:.2f} ({min(ratios):.2f}-{max(ratios):.2f})", ratio


def median_interval(values: list[float]) -> tuple[float, float]:
    """The sign test's interval, of 95% or more."""
    ordered, count = sorted(values), len(values)
    left_out = 0
    while sum(math.comb(count, below) for below in range(left_out + 2)) <= 0.025 * 2**count:
        left_out += 1
    return ordered[left_out], ordered[-1 - left_out]


def ratio_with_interval(pairs: list[tuple[float, float]]) -> str:
    ratios = [ours / theirs for ours, theirs in pairs]
    low, high = median_interval(ratios)
    return f"{statistics.median(ratios):.3f} ({low:.3f}-{high:.3f})"


def pair_count(text: str) -> int:
    if int(text) < FEWEST_PAIRS:
        raise argparse.ArgumentTypeError(f"an interval needs {FEWEST_PAIRS} pairs or more")
    return int(text)


def rates_of(case: dict[str, Any]) -> Rates:
    return case["prefill_tps"]["p50"], case["decode_tps"]["p50"]


def warms_up(tokens_in: int) -> bool:
    """Beside a long prompt, what a first run pays for is lost in the noise."""
    return tokens_in < 1000


@dataclass
class Comparison:
    options: argparse.Namespace
    suite: Suite
    path: str

    def llama_bench(self, *work: object) -> list[float]:
        """The median rate of each test that `work` asks for."""
        layers = 0 if self.suite.backend.endswith("cpu") else 99
        common = ["-m", self.path, "-t", self.options.threads, "-ngl", layers, "-o", "json"]
        report = output_of(self.options.llama_bench, *common, "-r", self.options.repeat, *work)
        return [statistics.median(test["samples_ts"]) for test in json.loads(report)]

    def their_rates(self, tokens_in: int, tokens_out: int) -> Rates:
        depth, cold = self.suite.depth, [] if warms_up(tokens_in) else ["--no-warmup"]
        (prefill,) = self.llama_bench("-p", tokens_in, "-n", 0, "-d", depth, *cold)
        (decode,) = self.llama_bench("-p", 0, "-n", tokens_out - 1, "-d", depth + tokens_in)
        return prefill, decode

    def our_case(self, tokens_in: int, tokens_out: int) -> dict[str, Any]:
        depth = self.suite.depth
        arguments = f"""run --backend {self.suite.backend} --prompt {tokens_in}:{tokens_out}
            --threads {self.options.threads} --warmup {int(warms_up(tokens_in))}
            --runs {self.options.repeat} --json --out /dev/null --no-verify"""
        arguments += f" --depth {depth}" * bool(depth)
        engine: list[object] = ["--kernels", self.suite.kernels]
        if self.suite.backend.startswith("llama.cpp"):
            engine = ["--llama-cpp", Path(self.options.llama_bench).parent, "--llama-route=server"]
        report = output_of(self.options.bench, *arguments.split(), "--model", self.path, *engine)
        case: dict[str, Any] = json.loads(report)["results"][0]
        if case["prompt"].get("depth", 0) != depth:
            raise SystemExit(f"bench did not reuse {depth} tokens")
        return case

    def rates(self, tokens_in: int, tokens_out: int) -> tuple[str, list[float]]:
        cases: list[dict[str, Any]] = []

        def ours() -> Rates:
            cases.append(self.our_case(tokens_in, tokens_out))
            return rates_of(cases[-1])

        pairs = alternate(self.options.pairs, ours, lambda: self.their_rates(tokens_in, tokens_out))
        phases = [cells([(a[phase], b[phase]) for a, b in pairs]) for phase in (0, 1)]
        peak_mb = max(case["peak_memory_bytes"] for case in cases) / 1e6
        memory = f"{cases[0]['model']['bytes'] / 1e6:.0f} | {peak_mb:.0f}"
        return f"{phases[0][0]} | {phases[1][0]} | {memory}", [ratio for _, ratio in phases]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--llama-bench", required=True)
    parser.add_argument("--bench", default="target/release/bench")
    parser.add_argument("--suite", choices=SUITES, required=True)
    parser.add_argument("--models", help="a comma list of names or files, in place of the suite's")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--pairs", type=int, default=7)
    parser.add_argument("--repeat", type=int, default=1, help="timed runs of a side in each turn")
    options = parser.parse_args()
    suite = SUITES[options.suite]

    heading = "model | in | prefill | llama.cpp | ratio | decode | llama.cpp | ratio"
    heading += " | file MB | peak MB"
    print(f"| {heading} |\n|{'---|' * (heading.count('|') + 1)}")
    ratios = []
    for model in options.models.split(",") if options.models else suite.models:
        comparison = Comparison(options, suite, file_of(options.bench, model))
        for tokens_in, tokens_out in suite.prompts:
            row, phases = comparison.rates(tokens_in, tokens_out)
            ratios.append(phases)
            print(f"| {model} | {tokens_in} | {row} |", flush=True)
    if ratios:
        prefill, decode = (statistics.geometric_mean(each) for each in zip(*ratios, strict=True))
        print(f"| geometric mean | | | | {prefill:.2f} | | | {decode:.2f} | | |")


if __name__ == "__main__":
    main()
