"""Compares the built-in engine with llama-bench: same file, same threads, taking turns.

    python3 benches/versus_llama_cpp.py --llama-bench PATH [--suite NAME]

Give it a llama-bench that was built for this machine, and run nothing else meanwhile.
It prints a Markdown table. Each ratio is the median over pairs, with the lowest and highest.
"""

import argparse
import json
import statistics
import subprocess
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

T = TypeVar("T")

MODELS = [
    "lfm2.5-4bit",
    "lfm2.5-6bit",
    "qwen3-0.6b-4bit",
    "llama3.2-1b-4bit",
    "llama3.2-1b-8bit",
    "gemma3-1b-4bit",
    "smollm2-135m-4bit",
    "qwen3-0.6b-q4km",
    "qwen2.5-0.5b-q4km",
]
ONE_B = ["lfm2.5-4bit", "llama3.2-1b-4bit", "gemma3-1b-4bit"]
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
    "main": Suite(MODELS, [(279, 32)]),
    "lengths": Suite(["lfm2.5-4bit", "qwen3-0.6b-4bit"], [(47, 32), (2048, 32)]),
    "avx2": Suite(
        ["lfm2.5-4bit", "qwen3-0.6b-q4km", "smollm2-135m-4bit"], [(279, 32)], kernels="avx2"
    ),
    "avx-vnni": Suite(
        ["lfm2.5-4bit", "qwen3-0.6b-q4km", "llama3.2-1b-8bit"], [(279, 32)], kernels="avx-vnni"
    ),
    "gpu": Suite([*ONE_B, "qwen3-0.6b-4bit"], [(279, 256)], backend="cuda"),
    "new": Suite(["qwen3.5-0.8b-4bit", "qwen3.5-0.8b-6bit", "gemma4-e2b-4bit"], [(279, 32)]),
    "architectures": Suite(OTHER_ARCHITECTURES, [(128, 16)]),
    # The llama-server beside llama-bench, in place of the built-in engine.
    "http": Suite(["smollm2-135m-4bit", "qwen3-0.6b-4bit"], [(279, 128)], backend="llama.cpp:cpu"),
    "depth": Suite(["smollm2-135m-4bit"], [(32, 32)], backend="llama.cpp:cpu", depth=256),
    "load": Suite([*ONE_B, "lfm2.5-6bit", "llama3.2-1b-8bit"], []),
}


def output_of(*command: object, stdin: str = "") -> str:
    words = [str(word) for word in command]
    done = subprocess.run(words, input=stdin, capture_output=True, text=True)
    if done.returncode != 0:
        raise SystemExit(f"{' '.join(words)} failed:\n{done.stderr[-2000:]}")
    return done.stdout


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


@dataclass
class Comparison:
    options: argparse.Namespace
    suite: Suite
    path: str

    def llama_bench(self, *work: object) -> float:
        layers = 0 if self.suite.backend.endswith("cpu") else 99
        common = ["-m", self.path, "-t", self.options.threads, "-ngl", layers, "-o", "json"]
        report = output_of(self.options.llama_bench, *common, "-r", self.options.repeat, *work)
        return float(statistics.median(json.loads(report)[0]["samples_ts"]))

    def rates(self, tokens_in: int, tokens_out: int) -> tuple[str, list[float]]:
        cases: list[dict[str, Any]] = []
        # Beside a long prompt, what a first run pays for is lost in the noise.
        warmup = int(tokens_in < 1000)
        cold = [] if warmup else ["--no-warmup"]
        depth = self.suite.depth

        def ours() -> tuple[float, float]:
            arguments = f"""run --backend {self.suite.backend} --kernels {self.suite.kernels}
                --prompt {tokens_in}:{tokens_out} --threads {self.options.threads}
                --warmup {warmup} --runs {self.options.repeat} --json --out /dev/null --no-verify"""
            arguments += f" --depth {depth}" * bool(depth)
            places = ["--model", self.path, "--llama-server", Path(self.options.llama_bench).parent]
            report = output_of(self.options.bench, *arguments.split(), *places)
            cases.extend(json.loads(report)["results"])
            if cases[-1]["prompt"].get("depth", 0) != depth:
                raise SystemExit(f"bench did not reuse {depth} tokens")
            return cases[-1]["prefill_tps"]["p50"], cases[-1]["decode_tps"]["p50"]

        def theirs() -> tuple[float, float]:
            prefill = self.llama_bench("-p", tokens_in, "-n", 0, "-d", depth, *cold)
            return prefill, self.llama_bench("-p", 0, "-n", tokens_out - 1, "-d", depth + tokens_in)

        pairs = alternate(self.options.pairs, ours, theirs)
        phases = [cells([(a[phase], b[phase]) for a, b in pairs]) for phase in (0, 1)]
        peak_mb = max(case["peak_memory_bytes"] for case in cases) / 1e6
        memory = f"{cases[0]['model']['bytes'] / 1e6:.0f} | {peak_mb:.0f}"
        return f"{phases[0][0]} | {phases[1][0]} | {memory}", [ratio for _, ratio in phases]

    def load(self) -> str:
        """From starting the process, through one token, to its exit. The file is cached."""
        setup = {"model": self.path, "engine": "builtin", "device": "cpu", "context": 2048}
        requests = [
            {"op": "load", "threads": self.options.threads, **setup},
            {"op": "run", "ids": [5], "count": 1},
        ]

        def ours() -> None:
            lines = "".join(json.dumps(request) + "\n" for request in requests)
            if "token_ms" not in output_of(self.options.bench, "worker", stdin=lines):
                raise SystemExit("the worker gave no token")

        def timed_ms(work: Callable[[], object]) -> float:
            start = time.monotonic()
            work()
            return 1e3 * (time.monotonic() - start)

        def theirs() -> float:
            return self.llama_bench("-p", 0, "-n", 1, "--no-warmup")

        ours()
        pairs = alternate(self.options.pairs, lambda: timed_ms(ours), lambda: timed_ms(theirs))
        return cells(pairs)[0]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--llama-bench", required=True)
    parser.add_argument("--bench", default="target/release/bench")
    parser.add_argument("--suite", choices=SUITES, default="main")
    parser.add_argument("--models", help="a comma list of names or files, in place of the suite's")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--pairs", type=int, default=7)
    parser.add_argument("--repeat", type=int, default=1, help="timed runs of a side in each turn")
    options = parser.parse_args()
    suite = SUITES[options.suite]

    heading = "model | load ms | llama.cpp | ratio"
    if suite.prompts:
        heading = "model | in | prefill | llama.cpp | ratio | decode | llama.cpp | ratio"
        heading += " | file MB | peak MB"
    print(f"| {heading} |\n|{'---|' * (heading.count('|') + 1)}")
    ratios = []
    for model in options.models.split(",") if options.models else suite.models:
        is_file = Path(model).is_file()
        path = model if is_file else output_of(options.bench, "pull", "--synthetic", model).strip()
        comparison = Comparison(options, suite, path)
        if not suite.prompts:
            print(f"| {model} | {comparison.load()} |", flush=True)
        for tokens_in, tokens_out in suite.prompts:
            row, phases = comparison.rates(tokens_in, tokens_out)
            ratios.append(phases)
            print(f"| {model} | {tokens_in} | {row} |", flush=True)
    if ratios:
        prefill, decode = (statistics.geometric_mean(each) for each in zip(*ratios, strict=True))
        print(f"| geometric mean | | | | {prefill:.2f} | | | {decode:.2f} | | |")


if __name__ == "__main__":
    main()
