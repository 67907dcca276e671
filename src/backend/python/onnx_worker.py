"""ONNX Runtime GenAI, which picks each token and feeds it back by itself."""

import importlib
import json
import sys
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from options import count, one_of, read_options, switch

from worker import NOT_FINITE, CacheKeepingEngine, Message, SteppedEngine, serve, since_ms

# GenAI's names for the providers that it does not spell in lower case.
PROVIDERS = {
    "coreml": "CoreML",
    "webgpu": "WebGPU",
    "openvino": "OpenVINO",
    "qnn": "QNN",
    "vitisai": "VitisAI",
    "nvtensorrtrtx": "NvTensorRtRtx",
}
# The package of each provider that is a plug-in, and the name to register it under.
PLUG_INS = {
    "webgpu": ("onnxruntime-ep-webgpu", "WebGpuExecutionProvider"),
    "qnn": ("onnxruntime-qnn", "QNNExecutionProvider"),
}
# On these devices, GenAI cannot add a second prompt to a cache.
SINGLE_PROMPT_DEVICES = ("dml", "qnn", "vitisai")
GRAPH_CAPTURE_KEYS = {
    "cuda": "enable_cuda_graph",
    "nvtensorrtrtx": "enable_cuda_graph",
    "webgpu": "enableGraphCapture",
}
OPTIONS = {
    "chunk-size": count,
    "past-present-share-buffer": switch,
    "graph-optimization-level": one_of(
        {
            "none": "ORT_DISABLE_ALL",
            "basic": "ORT_ENABLE_BASIC",
            "extended": "ORT_ENABLE_EXTENDED",
            "all": "ORT_ENABLE_ALL",
        }
    ),
    "cpu-mem-arena": switch,
    "mem-pattern": switch,
    "spinning": switch,
    "graph-capture": switch,
}
LOGITS_COPIED = "logits are copied out and back for each token, to mask them"
LOWEST_LOGIT = -3e38


def without_nulls(values: Message) -> Message:
    return {name: value for name, value in values.items() if value is not None}


def register_plug_in(genai: Any, device: str) -> str | None:
    """Registers the device's plug-in. Returns its package's name if that is not installed."""
    if device not in PLUG_INS:
        return None
    package, provider = PLUG_INS[device]
    try:
        library = importlib.import_module(package.replace("-", "_")).get_library_path()
    except ModuleNotFoundError:
        return package
    genai.register_execution_provider_library(provider, library)
    return None


class Onnx(CacheKeepingEngine):
    def __init__(self, setup: Message, profile: str | None = None) -> None:
        self.setup, self.options = setup, read_options(setup, "onnx", OPTIONS)
        start = time.perf_counter_ns()
        import numpy
        import onnxruntime_genai as genai

        import_ms = since_ms(start)
        self.numpy: Any = numpy
        self.genai: Any = genai
        device, settings_file = setup["device"], Path(setup["model"], "genai_config.json")
        settings = json.loads(settings_file.read_text(encoding="utf-8-sig"))["model"]
        self.vocabulary = settings["vocab_size"]
        self.context = min(setup["context"], settings["context_length"])
        # GenAI can mask only its end ids, and takes them only at load.
        ends = self.known_ids(setup.get("mask") or []) or settings["eos_token_id"]
        self.end_ids = ends if isinstance(ends, list) else [ends]
        decoder = settings["decoder"]
        self.logits_name = decoder.get("outputs", {}).get("logits", "logits")
        self.is_recurrent = any(
            "conv" in name or "recurrent" in name for name in decoder.get("inputs", {})
        )
        if device in SINGLE_PROMPT_DEVICES:
            self.capabilities = SteppedEngine.capabilities

        start = time.perf_counter_ns()
        # Without its package the provider is still tried, since some builds include it.
        missing_package = register_plug_in(genai, device)
        try:
            self.model = genai.Model(self.config(profile))
        except RuntimeError as error:
            if device not in PLUG_INS or "not supported in this build" not in str(error):
                raise
            raise RuntimeError(
                f"{device} needs the package {missing_package}; "
                "give --python an environment that has it beside onnxruntime-genai"
                if missing_package
                else f"the {device} plug-in found no device; check the device's driver"
            ) from None
        load_ms = since_ms(start)
        if profile:
            return

        start = time.perf_counter_ns()
        made_for = decoder.get("session_options", {}).get("provider_options")
        warning = (
            f"this model was exported for the CPU, so {device} may be far slower than it could "
            f"be; give --model an export for {device}"
        )
        self.description = {
            "load_ms": load_ms,
            "device": device,
            "engine_version": f"onnxruntime-genai {genai.__version__}",
            "threads": setup.get("threads"),
            "engine_options": setup.get("engine_options") or {},
            "warnings": [warning] if device != "cpu" and not made_for else [],
            # Profiling reads the whole model, which would warm the first prefill.
            **({} if setup.get("is_cold") else self.placement()),
            "load_parts": {"import_ms": import_ms, "probe_ms": since_ms(start)},
        }

    def config(self, profile: str | None) -> Any:
        options, device = self.options, self.setup["device"]
        spinning = options.get("spinning")
        session = {
            "intra_op_num_threads": self.setup.get("threads"),
            "enable_profiling": profile,
            "graph_optimization_level": options.get("graph-optimization-level"),
            "enable_cpu_mem_arena": options.get("cpu-mem-arena"),
            "enable_mem_pattern": options.get("mem-pattern"),
            "session.intra_op.allow_spinning": None if spinning is None else str(int(spinning)),
        }
        search = {
            "chunk_size": options.get("chunk-size"),
            "past_present_share_buffer": options.get("past-present-share-buffer"),
        }
        decoder = {"session_options": without_nulls(session)}
        model = {"eos_token_id": self.end_ids, "decoder": decoder}
        config = self.genai.Config(self.setup["model"])
        config.overlay(json.dumps({"model": model, "search": without_nulls(search)}))
        config.clear_providers()
        provider = PROVIDERS.get(device, device)
        if device != "cpu":
            config.append_provider(provider)
        if "graph-capture" in options:
            if device not in GRAPH_CAPTURE_KEYS:
                takers = ", ".join(GRAPH_CAPTURE_KEYS)
                raise ValueError(f"graph-capture is only for {takers}; leave it out for {device}")
            is_on = str(int(options["graph-capture"]))
            config.set_provider_option(provider, GRAPH_CAPTURE_KEYS[device], is_on)
        return config

    def placement(self) -> Message:
        from onnx_providers import nodes_by_provider, offloaded_share

        nodes = nodes_by_provider(__file__, self.setup)
        share = offloaded_share(nodes)
        device = self.setup["device"] if share > 0 else "cpu"
        return {"device": device, "providers": nodes, "offloaded_share": share or None}

    def check_after_cold_start(self) -> None:
        device = self.setup["device"]
        if device != "cpu" and self.placement()["device"] != device:
            raise RuntimeError(
                f"the engine fell back to the CPU: it put no node on {device}; "
                f"check that it was built for {device}"
            )

    def run(self, request: Message) -> Message:
        answer = super().run(request)
        return answer | {"caveats": [LOGITS_COPIED] if self.other_masked_ids else []}

    def reply(self, picks: Iterator[int], ceiling: int, ends: set[int]) -> Message:
        # After one of its own end ids, GenAI gives only padding.
        return super().reply(picks, ceiling, ends | set(self.end_ids))

    def reset(self, mask: list[int]) -> None:
        # Frees the last run's cache before the next cache is allocated.
        self.generator: Any = None
        parameters = self.genai.GeneratorParams(self.model)
        parameters.set_search_options(
            do_sample=False,
            num_beams=1,
            # A published model may come with a penalty, which is not greedy.
            repetition_penalty=1.0,
            min_length=self.context if mask else 0,
            max_length=self.context,
        )
        self.generator = self.genai.Generator(self.model, parameters)
        self.other_masked_ids = sorted(set(mask) - set(self.end_ids))
        # The last pick, which the generator feeds by itself.
        self.picked: list[int] = []

    def fill(self, ids: list[int]) -> None:
        self.generator.append_tokens(self.numpy.array(ids, dtype="int32"))
        self.picked = []

    def pick_after(self, ids: list[int]) -> int:
        if ids != self.picked:
            self.fill(ids)
        if self.other_masked_ids:
            logits = self.generator.get_logits()
            logits[0, -1, self.other_masked_ids] = LOWEST_LOGIT
            self.generator.set_logits(logits)
        self.generator.generate_next_token()
        self.picked = [int(self.generator.get_next_tokens()[0])]
        return self.picked[0]

    def logits_after(self, ids: list[int]) -> bytes:
        self.fill(ids)
        return bytes(self.generator.get_logits()[0, -1].astype("<f4").tobytes())

    def check_finite(self) -> None:
        # `get_logits` would compute the next step.
        logits = self.generator.get_output(self.logits_name)[0, -1]
        # In 16 bits, a masked logit may be minus infinity.
        unmasked = self.numpy.delete(logits, self.end_ids + self.other_masked_ids)
        if not self.numpy.isfinite(unmasked).all():
            raise ArithmeticError(NOT_FINITE)

    def rewind(self, kept: int) -> bool:
        # Some releases silently leave a recurrent state as it is.
        return not self.is_recurrent and self.rewind_generator(kept)

    def save(self) -> None:
        self.has_snapshot = self.is_recurrent and hasattr(self.generator, "snapshot_state")
        if self.has_snapshot:
            self.generator.snapshot_state()

    def restore(self, kept: int) -> bool:
        return (self.has_snapshot or not self.is_recurrent) and self.rewind_generator(kept)

    def rewind_generator(self, kept: int) -> bool:
        self.picked = []
        try:
            self.generator.rewind_to(kept)
        except RuntimeError:
            # A sliding window has moved on, or this kind of state cannot be rewound.
            return False
        return True

    def detokenizer(self) -> Callable[[int], str]:
        self.tokenizer = self.genai.Tokenizer(self.model)
        stream = self.tokenizer.create_stream()
        return lambda id: str(stream.decode(id))


if __name__ == "__main__":
    if len(sys.argv) > 1:
        profiled = Onnx(json.loads(sys.argv[1]), profile=sys.argv[2])
        profiled.reset([])
        profiled.pick_after([0])
        # The profile is written when the model is freed.
        del profiled
    else:
        serve(Onnx)
