"""Measures the smaller claims of docs/performance.md.

    python3 benches/claims.py [synthetic] [scaling] [threads] [report] [reuse] [mask]
    python3 benches/claims.py [schedule] --threads 2,4,8
    python3 benches/claims.py accuracy --llama-perplexity PATH

Run nothing else meanwhile.
"""

import argparse
import json
import os
import re
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

from versus_llama_cpp import (
    alternate,
    cells,
    output_of,
    ratio_with_interval,
)

ROOT = Path(__file__).resolve().parent.parent


def cases_of(bench: str, arguments: str) -> Any:
    command = ["run", *arguments.split(), "--backend", "cpu", "--json", "--out", "/dev/null"]
    return json.loads(output_of(bench, *command))["results"]


def synthetic(options: argparse.Namespace) -> None:
    """Synthetic weights against real ones, taking turns."""
    fake = output_of(options.bench, "pull", "--synthetic", "smollm2-135m-4bit").strip()
    real, fake_case = cases_of(options.bench, f"-m smollm2-135m-4bit,{fake} -p medium --runs 20")
    for metric in ("prefill_tps", "decode_tps"):
        pairs = zip(real["runs"], fake_case["runs"], strict=True)
        ratios = sorted(b[metric] / a[metric] for a, b in pairs)
        # The sign test's 95% interval for 20 pairs.
        middle, low, high = statistics.median(ratios), ratios[5], ratios[14]
        print(f"{metric}, synthetic over real: {middle:.3f} ({low:.3f} to {high:.3f})")


def reuse(options: argparse.Namespace) -> None:
    """A second turn after a first of about 400 tokens, with the cache kept and without."""
    prose = " ".join((ROOT / "prompts/essay.txt").read_text().split()[:310])
    texts = [prose, "It tells of a clock.", "Who looks after it, and what must they do each week?"]
    roles = ["user", "assistant", "user"]
    messages = [{"role": role, "content": text} for role, text in zip(roles, texts, strict=True)]
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "chat.json")
        path.write_text(json.dumps({"messages": messages}))
        work = f"-m smollm2-135m-4bit -p {path} --keep-text --output-tokens 32 --runs 3 --warmup 1"
        pairs = alternate(
            7,
            lambda: cases_of(options.bench, f"{work} --no-reuse"),
            lambda: cases_of(options.bench, work),
        )
    first, second = (case["prompt"] for case in pairs[0][1])
    print(f"turn 1: {first['tokens']} tokens; turn 2: {second['tokens']}, {second['depth']} reused")
    times = [(afresh[1]["ttft_ms"]["p50"], kept[1]["ttft_ms"]["p50"]) for afresh, kept in pairs]
    print(f"TTFT ms without reuse | with it | ratio: {cells(times)[0]}")
    replies = {tuple(cases[1]["output"]["ids"]) for pair in pairs for cases in pair}
    print(f"different replies: {len(replies) - 1}")


def scaling(options: argparse.Namespace) -> None:
    prompts = ",".join(f"{tokens}:16" for tokens in (512, 2048, 8192))
    for model in ("lfm2.5-4bit", "qwen3-0.6b-4bit"):
        for case in cases_of(
            options.bench, f"-m {model} --synthetic -p {prompts} --runs 1 --warmup 0"
        ):
            tokens, ttft_s = case["prompt"]["tokens"], case["ttft_ms"]["p50"] / 1e3
            step_ms, peak_mb = 1e3 / case["decode_tps"]["p50"], case["peak_memory_bytes"] / 1e6
            print(f"| {model} | {tokens} | {ttft_s:.2f} | {step_ms:.1f} | {peak_mb:.0f} |")


def threads(options: argparse.Namespace) -> None:
    """Decode on two cores: four threads over two, and two over one beside a busy process."""
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:2])

    def ratio(model: str, counts: str) -> str:
        work = f"-m {model} --synthetic -p 16:48 --runs 8 --warmup 1 --threads {counts}"
        fewer, more = cases_of(options.bench, work)
        pairs = zip(more["runs"], fewer["runs"], strict=True)
        return cells([(a["decode_tps"], b["decode_tps"]) for a, b in pairs])[0]

    for model in ("smollm2-135m-4bit", "lfm2.5-4bit"):
        crowded = ratio(model, "2,4")
        with subprocess.Popen([sys.executable, "-c", "while True: pass"]) as busy:
            try:
                print(f"| {model} | {crowded} | {ratio(model, '1,2')} |", flush=True)
            finally:
                busy.kill()


def schedule(options: argparse.Namespace) -> None:
    """Decode with the matrices that share an input in one step, over that with a step for each."""

    def speed_up(model: str, count: str) -> str:
        work = f"-m {model} --synthetic -p 16:32 --runs 12 --warmup 1 --threads {count}"
        together, serial = cases_of(
            options.bench, f"{work} --engine-option schedule=together,serial"
        )
        pairs = zip(together["runs"], serial["runs"], strict=True)
        return ratio_with_interval([(a["decode_tps"], b["decode_tps"]) for a, b in pairs])

    for model in ("smollm2-135m-4bit", "qwen3-0.6b-4bit"):
        row = " | ".join(speed_up(model, count) for count in options.threads.split(","))
        print(f"| {model} | {row} |", flush=True)


def mask(options: argparse.Namespace) -> None:
    """Decode of real SmolLM2 with a schema, over that without, a process for each in turns."""
    city = {
        "type": "object",
        "properties": {key: {"type": "string"} for key in ("city", "country", "sight")},
    }
    schema = {
        "type": "array",
        "items": city | {"required": ["city", "country", "sight"]},
        "minItems": 8,
    }
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "schema.json").write_text(json.dumps(schema))
        Path(folder, "ask.txt").write_text(
            "List eight cities as JSON, each with its city, country and sight."
        )
        work = f"-m smollm2-360m-4bit -p {folder}/ask.txt --visible --output-tokens 64 --runs 2"

        def rate(more: str) -> float:
            (case,) = cases_of(options.bench, f"{work} --warmup 0 {more}")
            return float(case["visible"]["visible_tps"]["p50"])

        pairs = [(rate(f"--json-schema {folder}/schema.json"), rate("")) for _ in range(9)]
    print(f"with a schema over without: {ratio_with_interval(pairs)}")


def report(options: argparse.Namespace) -> None:
    """A thousand cases, copied from a recorded study."""
    study = json.loads((ROOT / "tests/data/studies/phone-models.json").read_text())
    cases = [study["results"][number % len(study["results"])] for number in range(1000)]
    renamed = [
        case | {"model": case["model"] | {"name": f"model-{number // 3}"}}
        for number, case in enumerate(cases)
    ]
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder, "many.json")
        file.write_text(json.dumps(study | {"results": renamed}))
        start = time.monotonic()
        output_of(options.bench, "report", file, "--out", Path(folder, "many.html"))
        print(f"1000 cases, {file.stat().st_size / 1e6:.0f} MB: {time.monotonic() - start:.2f} s")


def accuracy(options: argparse.Namespace) -> None:
    """Perplexity, and KL from each engine's own F16 results, on the bundled text."""
    names = [f"smollm2-135m-{variant}" for variant in ("f16", "8bit", "6bit", "q4km", "4bit")]
    command = ["quality", "-b", "cpu", "--reference", names[0], "-m", ",".join(names[1:]), "--json"]
    ours = json.loads(output_of(options.bench, *command))["quality"]
    with tempfile.TemporaryDirectory() as folder:
        for name, own in zip(names, ours, strict=True):
            model = output_of(options.bench, "pull", name).strip()
            common = [options.llama_perplexity, "-m", model, "-c", "512"]
            common += [
                "-f",
                str(ROOT / "prompts/essay.txt"),
                "--kl-divergence-base",
                f"{folder}/f16",
            ]
            done = subprocess.run(
                common + ["--kl-divergence"] * bool(own["kl"]), capture_output=True, text=True
            )
            log = done.stdout + done.stderr
            perplexity = float(re.findall(r"(?:PPL =|Mean PPL\(Q\) +:) +([\d.]+)", log)[-1])
            row = f"| {name} | {own['perplexity']['mean']:.3f} | {perplexity:.3f} |"
            for kl in re.findall(r"Mean +KLD: +([\d.]+)", log):
                row += f" {own['kl']['mean']:.5f} | {float(kl):.5f} |"
            print(row)


def main() -> None:
    functions = (synthetic, scaling, threads, schedule, mask, report, accuracy, reuse)
    claims = {claim.__name__: claim for claim in functions}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="+", choices=claims)
    parser.add_argument("--bench", default=str(ROOT / "target/release/bench"))
    parser.add_argument("--llama-perplexity", default="llama-perplexity")
    parser.add_argument("--threads", default="1,2")
    options = parser.parse_args()
    for name in options.names:
        claims[name](options)


if __name__ == "__main__":
    main()
