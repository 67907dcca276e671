"""Counts the ARM instructions that the built-in engine and llama.cpp execute for a token.

    benches/arm/run [--models NAME,...] [--cores neon,dotprod,i8mm]

These are counts under qemu, and cycles as llvm-mca models them. Nothing here is timed.
It prints two Markdown tables. Each ratio is llama.cpp's figure over ours, so above 1 is better.
"""

import argparse
import json
import os
import re
import statistics
import subprocess
import tempfile
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

HERE = Path(__file__).parent


@dataclass(frozen=True)
class Core:
    qemu_cpu: str
    llama_cpp_architecture: str
    mca_cpus: tuple[str, ...]


CORES = {
    "dotprod": Core(
        "neoverse-n1", "armv8.2-a+dotprod+fp16", ("apple-m1", "neoverse-n1", "cortex-a55")
    ),
    "i8mm": Core(
        "max,sve=off,sme=off,pauth=off", "armv8.6-a+dotprod+fp16+i8mm", ("apple-m2", "neoverse-v2")
    ),
    "neon": Core("cortex-a72", "armv8-a", ("cortex-a72",)),
}
# The geometric means are over these two, on dotprod and i8mm.
MAIN_MODELS = ["lfm2-3-4bit", "lfm2-3-q4km"]
OTHER_MODELS = ["lfm2-3-6bit", "lfm2-3-8bit", "qwen3-3-4bit", "qwen3-3-q4km"]
# Tokens in, and then tokens one at a time. The first run only warms up. The others differ by
# 16 tokens of prefill, which is a whole tile in both engines, and by 2 of decode.
RUNS = [(1, 0), (7, 0), (23, 0), (7, 2)]
MOST_SAMPLES = 100


@dataclass
class Phase:
    instructions_per_token: float
    # Instruction words, from evenly spaced stretches of the phase.
    samples: list[list[str]]


def output_of(*command: object, stdin: str = "") -> str:
    words = [str(word) for word in command]
    done = subprocess.run(words, input=stdin, capture_output=True, text=True)
    if done.returncode != 0:
        raise SystemExit(f"{' '.join(words)} failed:\n{(done.stdout + done.stderr)[-2000:]}")
    return done.stdout


def build_llama_cpp(source: Path, folder: Path, name: str) -> None:
    program, build = folder / f"llama_steps_{name}", folder / "build"
    if program.exists():
        return
    # One build folder for all cores, so that only the CPU kernels are compiled again.
    options = f"""-G Ninja -DCMAKE_BUILD_TYPE=Release -DCMAKE_SYSTEM_NAME=Linux
        -DCMAKE_SYSTEM_PROCESSOR=aarch64 -DCMAKE_C_COMPILER=aarch64-linux-gnu-gcc
        -DCMAKE_CXX_COMPILER=aarch64-linux-gnu-g++ -DBUILD_SHARED_LIBS=OFF -DGGML_NATIVE=OFF
        -DGGML_OPENMP=OFF -DGGML_CPU_ARM_ARCH={CORES[name].llama_cpp_architecture}"""
    unused = ("COMMON", "APP", "TOOLS", "TESTS", "EXAMPLES")
    parts = [f"-DLLAMA_BUILD_{part}=OFF" for part in unused]
    output_of("cmake", "-S", source, "-B", build, *options.split(), *parts)
    output_of("ninja", "-C", build, "-j", os.cpu_count(), "llama")
    includes = [f"-I{source / 'include'}", f"-I{source / 'ggml/include'}"]
    ggml = [build / f"ggml/src/libggml{part}.a" for part in ("", "-cpu", "-base")]
    inputs = [HERE / "llama_steps.c", build / "src/libllama.a", *ggml, "-lstdc++", "-lm"]
    output_of("aarch64-linux-gnu-gcc", "-O2", "-static", *includes, *inputs, "-o", program)


def trace(plugin: Path, core: Core, command: list[object], requests: list[str]) -> list[Phase]:
    """Runs a program that prints a line after loading, and after each of `RUNS`."""
    qemu = ["qemu-aarch64", "-L", "/usr/aarch64-linux-gnu", "-cpu", core.qemu_cpu]
    words = [str(word) for word in [*qemu, "-plugin", plugin, *command]]
    with tempfile.TemporaryFile("w+") as log:
        pipe = subprocess.PIPE
        with subprocess.Popen(words, stdin=pipe, stdout=pipe, stderr=log, text=True) as program:
            assert program.stdin and program.stdout
            # A worker ends when its input does, so that stays open until all is answered.
            print(*requests, sep="\n", file=program.stdin, flush=True)
            answers = [program.stdout.readline() for _ in range(len(RUNS) + 1)]
        if not all(answers) or any('"error"' in answer for answer in answers):
            raise SystemExit(f"{' '.join(words)} failed: {answers}")
        log.seek(0)
        lines = [line.split() for line in log if line.startswith(("mark", "sample"))]

    # An answer may take several writes, and no run is as short as the gap between those.
    marks = [int(line[1]) for line in lines if line[0] == "mark"]
    marks = [a for a, b in zip(marks, [*marks[1:], 2**63], strict=True) if b - a > 10**6]
    _, short_start, long_start, decode_start, end = marks
    short_run = long_start - short_start
    decode = end - decode_start - short_run
    prefill = decode_start - long_start - short_run

    def samples_within(start: int, count: int) -> list[list[str]]:
        stretch = range(start, start + count)
        found = [line[2:] for line in lines if line[0] == "sample" and int(line[1]) in stretch]
        return found[:: len(found) // MOST_SAMPLES + 1]

    prefill_tokens, decode_tokens = RUNS[2][0] - RUNS[1][0], RUNS[3][1]
    # A prompt ends with its last token's output layer, which is no part of the difference.
    prefill_start = max(long_start, decode_start - decode // decode_tokens - prefill)
    return [
        Phase(prefill / prefill_tokens, samples_within(prefill_start, prefill)),
        Phase(decode / decode_tokens, samples_within(end - decode, decode)),
    ]


def cycles_per_token(phase: Phase, cpu: str) -> float:
    """llvm-mca takes the instructions in the order in which they ran, and every load as a hit."""
    words = (bytes.fromhex(word)[::-1] for sample in phase.samples for word in sample)
    encoded = "\n".join(" ".join(hex(byte) for byte in word) for word in words)
    target = ["--mattr=+v8.6a,+dotprod,+i8mm,+fullfp16,+fp16fml"]
    text = output_of("llvm-mc-19", "--disassemble", "--triple=aarch64", *target, stdin=encoded)
    # It would charge a call 100 cycles for a body that is in the samples already.
    text = re.sub(r"^\s*(bl|blr|ret|svc)\b.*$", "", text, flags=re.MULTILINE)
    options = [f"--mcpu={cpu}", "--iterations=1", "--all-views=false", "--summary-view"]
    options += ["--skip-unsupported-instructions=lack-sched"]
    report = output_of("llvm-mca-19", "--mtriple=aarch64", *target, *options, stdin=text)
    figures = dict(re.findall(r"^(Instructions|Total Cycles):\s+(\d+)", report, re.MULTILINE))
    cycles_each = int(figures["Total Cycles"]) / int(figures["Instructions"])
    return phase.instructions_per_token * cycles_each


@dataclass
class Case:
    model: str
    core: str
    ours: list[Phase]
    theirs: list[Phase]


def count(options: argparse.Namespace, model: str, name: str) -> Case:
    catalog = ["--catalog", HERE / "models.toml"]
    path = output_of(options.bench, "pull", *catalog, "--synthetic", model).strip()
    setup = {"model": path, "engine": "builtin", "device": "cpu", "context": 2048, "threads": 1}
    requests: list[dict[str, object]] = [{"op": "load", "kernels": name, **setup}]
    for tokens_in, more in RUNS:
        requests.append({"op": "run", "ids": list(range(100, 100 + tokens_in)), "count": 1 + more})
    plugin, core = options.folder / "count.so", CORES[name]
    ours = trace(plugin, core, [options.arm_bench, "worker"], [json.dumps(r) for r in requests])
    runs = [number for run in RUNS for number in run]
    theirs = trace(plugin, core, [options.folder / f"llama_steps_{name}", path, *runs], [])
    return Case(model, name, ours, theirs)


def row(labels: list[str], pairs: list[tuple[float, float]]) -> str:
    cells = [f"{a / 1e6:.1f} | {b / 1e6:.1f} | {b / a:.2f}" for a, b in pairs]
    return f"| {' | '.join(labels + cells)} |"


def print_tables(cases: list[Case]) -> None:
    figures = "prefill | llama.cpp | ratio | decode | llama.cpp | ratio"
    print("Millions of instructions a token, counted:\n")
    print(f"| model | core | {figures} |\n|{'---|' * 8}")
    main_ratios = []
    for case in cases:
        both = zip(case.ours, case.theirs, strict=True)
        pairs = [(a.instructions_per_token, b.instructions_per_token) for a, b in both]
        print(row([case.model, case.core], pairs))
        if case.model in MAIN_MODELS and case.core != "neon":
            main_ratios.append([theirs / ours for ours, theirs in pairs])
    if main_ratios:
        prefill, decode = map(statistics.geometric_mean, zip(*main_ratios, strict=True))
        print(f"| geometric mean | | | | {prefill:.2f} | | | {decode:.2f} |")

    print("\nMillions of cycles a token, as llvm-mca models them:\n")
    print(f"| model | core | modelled as | {figures} |\n|{'---|' * 9}")
    for case in cases:
        for cpu in CORES[case.core].mca_cpus:
            both = zip(case.ours, case.theirs, strict=True)
            pairs = [(cycles_per_token(a, cpu), cycles_per_token(b, cpu)) for a, b in both]
            print(row([case.model, case.core, cpu], pairs), flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--bench", required=True, help="a build for this machine")
    parser.add_argument("--arm-bench", required=True, help="a release build for ARM Linux")
    parser.add_argument("--llama-source", required=True, type=Path)
    parser.add_argument("--folder", required=True, type=Path, help="keeps llama.cpp's builds")
    parser.add_argument("--models", default=",".join(MAIN_MODELS + OTHER_MODELS))
    parser.add_argument("--cores", default=",".join(CORES))
    options = parser.parse_args()
    models, cores = options.models.split(","), options.cores.split(",")

    options.folder.mkdir(parents=True, exist_ok=True)
    plugin = options.folder / "count.so"
    output_of("gcc", "-O2", "-shared", "-fPIC", HERE / "count.c", "-o", plugin)
    for name in cores:
        build_llama_cpp(options.llama_source, options.folder, name)
    wanted = [(model, name) for model in models for name in cores]
    wanted = [(model, name) for model, name in wanted if name != "neon" or model in MAIN_MODELS]
    with ThreadPoolExecutor(os.cpu_count()) as threads:
        print_tables(list(threads.map(lambda case: count(options, *case), wanted)))


if __name__ == "__main__":
    main()
