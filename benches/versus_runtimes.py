"""Compares our rates for a Python runtime with those of its own loop, taking turns.

    ENVIRONMENT/bin/python benches/versus_runtimes.py mlx|onnx|executorch|openvino

Run it with the Python of that runtime's environment, which `bench setup` makes in the cache's
`environments` folder, and run nothing else meanwhile. Our side is the worker that `bench run`
starts, sent the request that it would send. Each side keeps its model loaded, and their replies
must be the same. Decode is N - 1 tokens over the time from first to last.
"""

import argparse
import importlib
import json
import os
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from versus_llama_cpp import alternate, output_of, pair_count, ratio_with_interval

# Each token of a reply, as its id or its text, with the milliseconds since the prompt went in.
Picks = list[tuple[int | str, float]]
Loop = Callable[[list[int], int], Picks]

WORKERS = Path(__file__).resolve().parent.parent / "src/backend/python"
CONTEXT = 2048
# The tokens in and out. MLX is very slow on a CPU.
WORK = {"mlx": "4:16", "onnx": "64:128", "executorch": "64:64", "openvino": "64:64"}


def timed(ids: Iterator[int]) -> Picks:
    start = time.perf_counter()
    return [(id, 1e3 * (time.perf_counter() - start)) for id in ids]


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

    return lambda ids, count: timed(loop(ids, count))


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

    def picks(generator: Any, ids: list[int], count: int) -> Iterator[int]:
        generator.append_tokens(numpy.array(ids, dtype="int32"))
        for _ in range(count):
            generator.generate_next_token()
            yield int(generator.get_next_tokens()[0])

    def loop(ids: list[int], count: int) -> Picks:
        parameters = genai.GeneratorParams(model)
        parameters.set_search_options(do_sample=False, min_length=CONTEXT, max_length=CONTEXT)
        return timed(picks(genai.Generator(model, parameters), ids, count))

    return loop


def executorch_loop(model_path: str, options: argparse.Namespace) -> Loop:
    """`TextLLMRunner`, the C++ runner that apps use. It takes and gives text, and has no mask."""
    # The order matters. Loaded by the runner, XNNPACK is linked to PyTorch's copy of cpuinfo,
    # and then takes its SSE kernels on a CPU that has AVX2, which an app's build would not.
    portable_lib = importlib.import_module("executorch.extension.pybindings.portable_lib")
    from executorch.extension.llm.runner import GenerationConfig, TextLLMRunner
    from tokenizers import Tokenizer

    for kernels in ("extension.llm.custom_ops.custom_ops", "kernels.quantized"):
        importlib.import_module(f"executorch.{kernels}")
    portable_lib._unsafe_reset_threadpool(options.threads)
    tokenizer_file = str(Path(model_path).with_name("tokenizer.json"))
    runner = TextLLMRunner(model_path, tokenizer_file)
    tokenizer = Tokenizer.from_file(tokenizer_file).compile()

    def loop(ids: list[int], count: int) -> Picks:
        text = tokenizer.decode(ids, skip_special_tokens=False)
        config = GenerationConfig(echo=False, max_new_tokens=count, temperature=0.0)
        picks: Picks = []
        runner.reset()
        start = time.perf_counter()
        runner.generate(
            text, config, lambda piece: picks.append((piece, 1e3 * (time.perf_counter() - start)))
        )
        return picks

    return loop


def openvino_loop(model_path: str, options: argparse.Namespace) -> Loop:
    """`generate` with no streamer, by GenAI's own clock, as its `benchmark_genai` has it."""
    import numpy
    import openvino
    import openvino_genai as genai

    device = options.device.upper()
    properties: dict[str, Any] = (
        {"INFERENCE_NUM_THREADS": options.threads} if device == "CPU" else {}
    )
    if device != "NPU":
        scheduler = properties["scheduler_config"] = genai.SchedulerConfig()
        scheduler.enable_prefix_caching = False
        scheduler.max_num_batched_tokens = sys.maxsize
    pipeline = genai.LLMPipeline(model_path, device, **properties)

    def loop(ids: list[int], count: int) -> Picks:
        prompt = openvino.Tensor(numpy.array([ids], dtype="int64"))
        result = pipeline.generate(prompt, max_new_tokens=count, min_new_tokens=count)
        first_ms, gap_ms = result.perf_metrics.get_ttft().mean, result.perf_metrics.get_tpot().mean
        return [(id, first_ms + place * gap_ms) for place, id in enumerate(result.tokens[0])]

    return loop


def ask(worker: "subprocess.Popen[str]", **request: object) -> Any:
    assert worker.stdin and worker.stdout
    print(json.dumps(request), file=worker.stdin, flush=True)
    answer = json.loads(worker.stdout.readline() or '{"error": "it ended"}')
    if "error" in answer:
        raise SystemExit(f"the worker failed: {answer['error']}")
    return answer


def decode_tps(times_ms: list[float]) -> float:
    return 1e3 * (len(times_ms) - 1) / (times_ms[-1] - times_ms[0])


def summary(pairs: list[tuple[float, float]]) -> str:
    our_tps, their_tps = (statistics.median(side) for side in zip(*pairs, strict=True))
    ratio = ratio_with_interval(pairs)
    return f"{our_tps:.2f} tokens/s against its own {their_tps:.2f}; ratio {ratio}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("runtime", choices=WORK)
    parser.add_argument("--bench", default="target/release/bench")
    parser.add_argument("--model", default="smollm2-135m-4bit")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--prompt", help="IN:OUT, in tokens")
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--pairs", type=pair_count, default=11)
    options = parser.parse_args()
    os.environ.update(
        ORT_DISABLE_TELEMETRY="1", HF_HUB_DISABLE_TELEMETRY="1", OPENVINO_TELEMETRY_OPTOUT="1"
    )

    work = options.prompt or WORK[options.runtime]
    tokens_in, count = map(int, work.split(":"))
    model = ["--model", options.model, "--backend", f"{options.runtime}:{options.device}"]
    model_path = output_of(options.bench, "pull", *model).strip()
    once = f"--prompt {tokens_in}:2 --runs 1 --warmup 0 --json --out /dev/null".split()
    prompt = json.loads(output_of(options.bench, "run", *model, *once))["results"][0]["prompt"]
    ids, mask = prompt["ids"], prompt["masked_ids"]
    loops = {
        "mlx": mlx_loop,
        "onnx": onnx_loop,
        "executorch": executorch_loop,
        "openvino": openvino_loop,
    }
    own_loop = loops[options.runtime](model_path, options)

    command = [sys.executable, str(WORKERS / f"{options.runtime}_worker.py")]
    pipe = subprocess.PIPE
    with subprocess.Popen(command, stdin=pipe, stdout=pipe, text=True) as worker:
        setup = {"device": options.device, "context": CONTEXT, "threads": options.threads}
        ask(worker, op="load", model=model_path, **setup)

        request = {"op": "run", "ids": ids, "count": count, "mask": mask}
        visible = ask(worker, **request, visible=True)
        ids_of_reply = ask(worker, **request)["ids"]

        def theirs() -> list[float]:
            reply, times_ms = zip(*own_loop(ids, count), strict=True)
            if list(reply) not in (ids_of_reply, visible["pieces"]) or len(reply) != count:
                replies = f"ours: {visible['pieces']}\ntheirs: {list(reply)}"
                raise SystemExit(f"the replies differ; try another --prompt\n{replies}")
            return list(times_ms)

        # The first pair warms both up.
        pairs = alternate(options.pairs + 1, lambda: ask(worker, **request)["token_ms"], theirs)[1:]
    prefill, decode = [], []
    for our_ms, their_ms in pairs:
        prefill.append((1e3 * len(ids) / our_ms[0], 1e3 * len(ids) / their_ms[0]))
        decode.append((decode_tps(our_ms), decode_tps(their_ms)))
    print(f"{options.runtime}:{options.device}, {work}, {len(pairs)} pairs")
    print(f"prefill: {summary(prefill)}\ndecode: {summary(decode)}")


if __name__ == "__main__":
    main()
