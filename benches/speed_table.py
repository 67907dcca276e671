"""Prints the table of one instruction set: the built-in engine against llama-bench, in turns.

    python3 benches/speed_table.py --llama-bench PATH [--kernels avx2] [--threads 2]
    python3 benches/speed_table.py --llama-bench PATH --backend cuda

Give it a llama-bench that was built for the same instructions, with llama-quantize beside it, and
run nothing else meanwhile. README.md in this folder has the method.
"""

import argparse
import statistics
import subprocess
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from versus_llama_cpp import (
    Comparison,
    Rates,
    Suite,
    alternate,
    cells,
    file_of,
    output_of,
    rates_of,
)
from versus_runtimes import ask

TOKENS_IN = 279
TOKENS_OUT = {"cpu": 32, "cuda": 256}
DEPTH = 8192
# Filling so deep a cache takes minutes, so each fill serves several runs.
DEEP_REPEAT = 3
# The catalog has no such files, so llama-quantize makes them from the family's 8-bit one.
REQUANTIZED_TYPES = ("iq4_nl", "iq4_xs")
MODELS = [
    "lfm2.5-4bit",
    "lfm2.5-6bit",
    "lfm3-4bit",
    "llama3.2-1b-4bit",
    "llama3.2-1b-8bit",
    "gemma3-1b-4bit",
    "gemma4-e2b-4bit",
    "smollm2-135m-4bit",
    "qwen2.5-0.5b-q4km",
    "qwen3-0.6b-4bit",
    "qwen3-0.6b-q4km",
    "qwen3-0.6b-iq4_nl",
    "qwen3-0.6b-iq4_xs",
    "qwen3.5-0.8b-4bit",
    "qwen3.5-0.8b-6bit",
]
DEEP_MODELS = ["qwen3-0.6b-4bit", "llama3.2-1b-4bit"]
HEADING = (
    "model | prefill | llama.cpp | ratio | decode | llama.cpp | ratio | share of the limit"
    " | load ms | llama.cpp | ratio"
)


def file_for(options: argparse.Namespace, model: str) -> str:
    family, _, kind = model.rpartition("-")
    if kind not in REQUANTIZED_TYPES:
        return file_of(options.bench, model)
    made: Path = options.folder / f"{model}.gguf"
    if not made.exists():
        program = Path(options.llama_bench).with_name("llama-quantize")
        if not program.exists():
            raise SystemExit(f"{model} needs {program}; build it, or choose others with --models")
        options.folder.mkdir(parents=True, exist_ok=True)
        source, unfinished = file_of(options.bench, f"{family}-8bit"), made.with_suffix(".part")
        output_of(program, "--allow-requantize", source, unfinished, kind.upper())
        unfinished.rename(made)
    return str(made)


def their_rates(comparison: Comparison) -> Rates:
    suite = comparison.suite
    tokens_out = TOKENS_OUT[suite.backend]
    if suite.backend != "cpu":
        return comparison.their_rates(TOKENS_IN, tokens_out)
    # One load and one fill serve both phases, which leaves its decode a prompt shallower than ours.
    work = ("-p", TOKENS_IN, "-n", tokens_out - 1, "-d", suite.depth)
    prefill, decode = comparison.llama_bench(*work)
    return prefill, decode


def rate_cells(comparison: Comparison, pair_count: int) -> tuple[str, Rates]:
    """The cells of prefill, decode and decode's share, and the two ratios."""
    cases: list[dict[str, Any]] = []

    def ours() -> Rates:
        cases.append(comparison.our_case(TOKENS_IN, TOKENS_OUT[comparison.suite.backend]))
        return rates_of(cases[-1])

    pairs = alternate(pair_count, ours, lambda: their_rates(comparison))
    prefill, decode = (cells([(a[phase], b[phase]) for a, b in pairs]) for phase in (0, 1))
    return f"{prefill[0]} | {decode[0]} | {share_cell(cases)}", (prefill[1], decode[1])


def share_cell(cases: list[dict[str, Any]]) -> str:
    """The median GB/s over the best reading of the limit, as `bench run` takes it over its runs."""
    rooflines = [case["roofline"] for case in cases if (case.get("roofline") or {}).get("share")]
    if not rooflines:
        return "none"
    gbps = statistics.median(roofline["gbps"] for roofline in rooflines)
    return f"{gbps / max(roofline['limit_gbps'] for roofline in rooflines):.0%}"


def load_cells(comparison: Comparison) -> str:
    """From starting the process, through one token, to its exit. The file is cached."""
    options = comparison.options
    setup = {"model": comparison.path, "engine": "builtin", "device": "cpu", "context": 2048}
    if options.kernels != "auto":
        setup["kernels"] = options.kernels
    requests: list[dict[str, object]] = [
        {"op": "load", "threads": options.threads, **setup},
        {"op": "run", "ids": [5], "count": 1},
    ]
    once = Comparison(with_repeat(options, 1), comparison.suite, comparison.path)

    def ours() -> None:
        pipe = subprocess.PIPE
        command = [options.bench, "worker"]
        # A worker exits soon after its stdin closes, so that stays open until the last reply.
        with subprocess.Popen(command, stdin=pipe, stdout=pipe, text=True) as worker:
            for request in requests:
                reply = ask(worker, **request)
        if "token_ms" not in reply:
            raise SystemExit(f"the worker gave no token: {reply}")

    def theirs() -> None:
        once.llama_bench("-p", 0, "-n", 1, "--no-warmup")

    def timed_ms(work: Callable[[], None]) -> float:
        # Some virtual machines return idle memory to their host, and take seconds to get it back.
        work()
        start = time.monotonic()
        work()
        return 1e3 * (time.monotonic() - start)

    return cells(alternate(options.pairs, lambda: timed_ms(ours), lambda: timed_ms(theirs)))[0]


def with_repeat(options: argparse.Namespace, repeat: int) -> argparse.Namespace:
    return argparse.Namespace(**vars(options) | {"repeat": repeat})


def print_table(options: argparse.Namespace) -> None:
    print(f"| {HEADING} |\n|---|{'--:|' * HEADING.count('|')}")
    ratios = []
    for model in options.models:
        suite = Suite([], [], options.backend, options.kernels)
        comparison = Comparison(options, suite, file_for(options, model))
        row, phases = rate_cells(comparison, options.pairs)
        ratios.append(phases)
        times_loads = options.backend == "cpu" and not options.no_load
        load = load_cells(comparison) if times_loads else "| |"
        print(f"| {model} | {row} | {load} |", flush=True)
    if ratios:
        prefill, decode = (statistics.geometric_mean(each) for each in zip(*ratios, strict=True))
        print(f"| geometric mean | | | {prefill:.2f} | | | {decode:.2f} | | | | |", flush=True)
    for model in options.deep_models if options.backend == "cpu" else []:
        suite = Suite([], [], kernels=options.kernels, depth=DEPTH)
        comparison = Comparison(with_repeat(options, DEEP_REPEAT), suite, file_for(options, model))
        row, _ = rate_cells(comparison, options.deep_pairs)
        print(f"| {model}, depth {DEPTH:,} | {row} | | | |", flush=True)


def comma_list(text: str) -> list[str]:
    return [name for name in text.split(",") if name]


def count(text: str) -> int:
    if int(text) < 1:
        raise argparse.ArgumentTypeError("it must be 1 or more")
    return int(text)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--llama-bench", required=True)
    parser.add_argument("--bench", default="target/release/bench")
    parser.add_argument("--backend", choices=TOKENS_OUT, default="cpu")
    parser.add_argument("--kernels", default="auto", help="an instruction set of `bench doctor`")
    parser.add_argument("--threads", type=count, default=2)
    parser.add_argument("--models", type=comma_list, default=MODELS, help="names or files")
    parser.add_argument("--pairs", type=count, default=7)
    parser.add_argument("--repeat", type=count, default=1, help="timed runs of a side in each turn")
    parser.add_argument("--no-load", action="store_true", help="leaves out the load times")
    parser.add_argument("--deep-models", type=comma_list, default=DEEP_MODELS, help="may be empty")
    parser.add_argument("--deep-pairs", type=count, default=3)
    parser.add_argument("--folder", type=Path, default="target/requantized", help="keeps IQ4 files")
    print_table(parser.parse_args())


if __name__ == "__main__":
    main()
