"""Compares llama.cpp's library and its server, as `bench` drives them, with its own llama-bench.

    python3 benches/routes.py --llama-bench PATH [--device gpu] [--models NAME,...]

Both routes stay loaded and take short turns with it, so that the machine changes little within a
round. Run nothing else meanwhile. A ratio is our rate over llama-bench's, with its 95% interval.
"""

import argparse
import json
import signal
import statistics
import subprocess
import tempfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

from versus_llama_cpp import Rates, file_of, output_of, pair_count, ratio_with_interval
from versus_runtimes import ask, decode_tps

ROUTES = ["library", "server"]
SMALL_AND_LARGE_VOCABULARY = "lfm2.5-4bit,gemma3-1b-4bit"
# With these, llama.cpp builds each prompt's graph anew, as it must when replies come between.
NO_REPLAY = {"LLAMA_GRAPH_REUSE_DISABLE": "1", "GGML_CUDA_DISABLE_GRAPHS": "1"}


@dataclass(frozen=True)
class Turn:
    """What each program does in one round."""

    tokens_in: int
    tokens_out: int
    # A turn's rate is the median of this many runs.
    runs: int


@dataclass
class Route:
    take_turn: Callable[[], Rates]
    # How low a result says that its own rates may be, as a share of llama-bench's.
    stated_bounds: Rates


def turn_of(options: argparse.Namespace) -> Turn:
    return Turn(32, 9, runs=1) if options.device == "cpu" else Turn(279, 128, runs=3)


def median_rate(test_json: str) -> float:
    rates: list[float] = json.loads(test_json)["samples_ts"]
    return statistics.median(rates)


@contextmanager
def llama_bench_turns(
    options: argparse.Namespace, model: str, work: str, environment: dict[str, str]
) -> Iterator[Callable[[], float]]:
    """On a CPU, one llama-bench has a test for each round, and is stopped in between."""
    command = [options.llama_bench, "-m", model, *work.split(), "-o", "jsonl"]
    command += ["-r", str(turn_of(options).runs)]
    if options.device != "cpu":
        # A stopped process would keep its memory and its queues on the GPU.
        variables = [f"{name}={value}" for name, value in environment.items()]
        once = ["env", *variables, *command, "-t", options.threads]
        yield lambda: median_rate(output_of(*once))
        return
    tests = ",".join([str(options.threads)] * (options.rounds + 2))
    with subprocess.Popen(
        [*command, "-ngl", "0", "-t", tests],
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
        text=True,
    ) as process:

        def take_turn() -> float:
            assert process.stdout
            process.send_signal(signal.SIGCONT)
            line = process.stdout.readline()
            process.send_signal(signal.SIGSTOP)
            return median_rate(line)

        try:
            process.send_signal(signal.SIGSTOP)
            yield take_turn
        finally:
            process.kill()


@contextmanager
def route_turns(options: argparse.Namespace, model: str, route: str) -> Iterator[Route]:
    """The worker that `bench run` starts for this route, sent the requests that it would send."""
    build = Path(options.llama_bench).resolve().parent
    turn = turn_of(options)
    work = f"""run -b llama.cpp:{options.device} --llama-route {route} -t {options.threads}
        -p {turn.tokens_in}:{turn.tokens_out} --runs {turn.runs} --warmup 1 --no-verify
        --json --out /dev/null"""
    with tempfile.TemporaryDirectory() as cache:
        # In a cache of its own, the only compiled engine is this build's.
        bench = ["env", f"BENCH_CACHE={cache}", options.bench]
        report = output_of(*bench, *work.split(), "-m", model, "--llama-cpp", build)
        (case,) = json.loads(report)["results"]
        setup = {key: case["backend"][key] for key in ("engine", "device", "context", "threads")}
        setup |= {"model": model, "llama_route": route, "program": str(build / "llama-server")}
        if route == "library":
            (engine,) = Path(cache, "llama.cpp-engines").glob("*.so")
            setup["llama_library"] = {"engine": str(engine), "plug_in_folder": str(build)}
        pipe = subprocess.PIPE
        with subprocess.Popen(
            [*bench, "worker"], stdin=pipe, stdout=pipe, stderr=subprocess.DEVNULL, text=True
        ) as worker:
            ids = case["prompt"]["ids"]
            mask = case["prompt"]["masked_ids"]
            ask(worker, op="load", mask=mask, **setup)

            def run() -> Rates:
                answer = ask(worker, op="run", ids=ids, count=turn.tokens_out, mask=mask)
                if answer["cached_tokens"] or len(answer["token_ms"]) != turn.tokens_out:
                    raise SystemExit(f"the {route} did other work than was asked: {answer}")
                return 1e3 * len(ids) / answer["token_ms"][0], decode_tps(answer["token_ms"])

            def take_turn() -> Rates:
                prefill, decode = zip(*(run() for _ in range(turn.runs)), strict=True)
                return statistics.median(prefill), statistics.median(decode)

            bias = case["backend"].get("bias") or {"ttft_high_by": 0, "decode_low_by": 0}
            yield Route(take_turn, (1 / (1 + bias["ttft_high_by"]), 1 - bias["decode_low_by"]))


def print_rows(options: argparse.Namespace, name: str) -> None:
    model = file_of(options.bench, name)
    turn = turn_of(options)
    prefill = f"-p {turn.tokens_in} -n 0"
    # For each row: its phase, llama-bench's test, and that program's environment.
    rows: dict[str, tuple[int, str, dict[str, str]]] = {
        "prefill": (0, prefill, {}),
        "decode": (1, f"-p 0 -n {turn.tokens_out - 1} -d {turn.tokens_in}", {}),
    }
    if options.device != "cpu":
        rows["prefill, no replay"] = (0, prefill, NO_REPLAY)
    with ExitStack() as stack:
        routes = {each: stack.enter_context(route_turns(options, model, each)) for each in ROUTES}
        tests = {
            row: stack.enter_context(llama_bench_turns(options, model, work, environment))
            for row, (_, work, environment) in rows.items()
        }
        ours: dict[str, list[Rates]] = {route: [] for route in ROUTES}
        theirs: dict[str, list[float]] = {row: [] for row in rows}
        for number in range(options.rounds + 1):
            first, last = ROUTES[::-1] if number % 2 else ROUTES
            ours[first].append(routes[first].take_turn())
            for row, take_turn in tests.items():
                theirs[row].append(take_turn())
            ours[last].append(routes[last].take_turn())
    for row, (phase, _, environment) in rows.items():
        # The first round warms every program up.
        own_tps = theirs[row][1:]
        cells = [name, row, f"{statistics.median(own_tps):,.1f}"]
        for route in ROUTES:
            our_tps = [rates[phase] for rates in ours[route][1:]]
            cells.append(ratio_with_interval(list(zip(our_tps, own_tps, strict=True))))
            cells.append("" if environment else f"{routes[route].stated_bounds[phase]:.2f}")
        print(f"| {' | '.join(cells)} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--llama-bench", required=True)
    parser.add_argument("--bench", default="target/release/bench")
    parser.add_argument("--device", choices=["cpu", "gpu"], default="cpu")
    parser.add_argument("--models", default=SMALL_AND_LARGE_VOCABULARY, help="names or files")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--rounds", type=pair_count, default=47)
    options = parser.parse_args()
    print("| model | phase | llama-bench | library | stated bound | server | stated bound |")
    print("|---|---|--:|---|--:|---|--:|")
    for name in options.models.split(","):
        print_rows(options, name)


if __name__ == "__main__":
    main()
