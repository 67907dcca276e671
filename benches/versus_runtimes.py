"""Compares our decode rate for MLX or ONNX with that of the runtime's own loop, taking turns.

    ENVIRONMENT/bin/python benches/versus_runtimes.py mlx|onnx

Run it with the Python of that runtime's environment, which `bench setup` makes in the cache's
`environments` folder, and run nothing else meanwhile. Our side is the worker that `bench run`
starts, sent the request that it would send. Each side keeps its model loaded, and both must pick
the same ids. A rate is N - 1 tokens over the time from the first to the last.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from versus_llama_cpp import alternate, output_of

Loop = Callable[[list[int], int], Iterator[int]]

WORKERS = Path(__file__).resolve().parent.parent / "src/backend/python"
CONTEXT = 2048
# The tokens in and out. MLX is very slow on a CPU.
WORK = {"mlx": "4:16", "onnx": "64:128"}


def mlx_loop(model_path: str, options: argparse.Namespace) -> Loop:
    """`stream_generate`, as `mlx_lm.benchmark` calls it."""
    import mlx.core as mx

    mx.set_default_device(mx.cpu if options.device == "cpu" else mx.gpu)
    import mlx_lm
    from mlx_lm.generate import generation_stream

    model, tokenizer = mlx_lm.load(model_path)[:2]

    def loop(ids: list[int], count: int) -> Iterator[int]:
        for response in mlx_lm.stream_generate(model, tokenizer, ids, max_tokens=count):
            yield response.token
        # It has queued one step more, which must not run into the other side's turn.
        mx.synchronize(generation_stream)

    return loop


def onnx_loop(model_path: str, options: argparse.Namespace) -> Loop:
    """`generate_next_token` under a `min_length`, as GenAI's own benchmarks have it."""
    import numpy
    import onnxruntime_genai as genai

    config = genai.Config(model_path)
    session = {"intra_op_num_threads": options.threads}
    config.overlay(json.dumps({"model": {"decoder": {"session_options": session}}}))
    if options.device != "cpu":
        config.append_provider(options.device)
    model = genai.Model(config)

    def loop(ids: list[int], count: int) -> Iterator[int]:
        parameters = genai.GeneratorParams(model)
        parameters.set_search_options(do_sample=False, min_length=CONTEXT, max_length=CONTEXT)
        generator = genai.Generator(model, parameters)
        generator.append_tokens(numpy.array(ids, dtype="int32"))
        for _ in range(count):
            generator.generate_next_token()
            yield int(generator.get_next_tokens()[0])

    return loop


def ask(worker: "subprocess.Popen[str]", **request: object) -> Any:
    assert worker.stdin and worker.stdout
    print(json.dumps(request), file=worker.stdin, flush=True)
    answer = json.loads(worker.stdout.readline())
    if "error" in answer:
        raise SystemExit(answer["error"])
    return answer


def decode_tps(times_ms: list[float]) -> float:
    return 1e3 * (len(times_ms) - 1) / (times_ms[-1] - times_ms[0])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("runtime", choices=WORK)
    parser.add_argument("--bench", default="target/release/bench")
    parser.add_argument("--model", default="smollm2-135m-4bit")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--prompt", help="IN:OUT, in tokens")
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--pairs", type=int, default=11)
    options = parser.parse_args()
    os.environ.update(ORT_DISABLE_TELEMETRY="1", HF_HUB_DISABLE_TELEMETRY="1")

    work = options.prompt or WORK[options.runtime]
    tokens_in, count = map(int, work.split(":"))
    model = ["--model", options.model, "--backend", f"{options.runtime}:{options.device}"]
    model_path = output_of(options.bench, "pull", *model).strip()
    once = f"--prompt {tokens_in}:2 --runs 1 --warmup 0 --json --out /dev/null".split()
    prompt = json.loads(output_of(options.bench, "run", *model, *once))["results"][0]["prompt"]
    ids, mask = prompt["ids"], prompt["masked_ids"]
    own_loop = {"mlx": mlx_loop, "onnx": onnx_loop}[options.runtime](model_path, options)

    command = [sys.executable, str(WORKERS / f"{options.runtime}_worker.py")]
    pipe = subprocess.PIPE
    with subprocess.Popen(command, stdin=pipe, stdout=pipe, text=True) as worker:
        setup = {"device": options.device, "context": CONTEXT, "threads": options.threads}
        ask(worker, op="load", model=model_path, **setup)

        def ours() -> tuple[list[int], float]:
            answer = ask(worker, op="run", ids=ids, count=count, mask=mask)
            return answer["ids"], decode_tps(answer["token_ms"])

        def theirs() -> tuple[list[int], float]:
            picks = [(id, 1e3 * time.perf_counter()) for id in own_loop(ids, count)]
            return [id for id, _ in picks], decode_tps([ms for _, ms in picks])

        # The first pair warms both up.
        pairs = alternate(options.pairs + 1, ours, theirs)[1:]
    if any(our_ids != their_ids for (our_ids, _), (their_ids, _) in pairs):
        raise SystemExit("the two sides picked other ids; try another --prompt")
    rates = [(our_tps, their_tps) for (_, our_tps), (_, their_tps) in pairs]
    our_tps, their_tps = (statistics.median(side) for side in zip(*rates, strict=True))
    ratios = [ours / theirs for ours, theirs in rates]
    print(
        f"{options.runtime}:{options.device}, {work}, {len(ratios)} pairs: {our_tps:.2f} tokens/s "
        f"against its own {their_tps:.2f}; ratio {statistics.median(ratios):.3f} "
        f"({min(ratios):.3f} to {max(ratios):.3f})"
    )


if __name__ == "__main__":
    main()
