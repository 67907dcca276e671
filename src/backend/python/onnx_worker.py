"""ONNX Runtime GenAI."""

import json
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Callable
from pathlib import Path
from typing import Any

from worker import NOT_FINITE, Message, SteppedEngine, serve, since_ms

CPU = "CPUExecutionProvider"
# Where GenAI spells a provider otherwise than in lower case.
PROVIDERS = {
    "coreml": "CoreML",
    "webgpu": "WebGPU",
    "openvino": "OpenVINO",
    "qnn": "QNN",
    "vitisai": "VitisAI",
    "nvtensorrtrtx": "NvTensorRtRtx",
}


class Onnx(SteppedEngine):
    def __init__(self, setup: Message, profile: str | None = None) -> None:
        import numpy
        import onnxruntime_genai as genai

        self.numpy: Any = numpy
        self.genai: Any = genai
        folder, device = Path(setup["model"]), setup["device"]
        settings = json.loads((folder / "genai_config.json").read_text(encoding="utf-8-sig"))[
            "model"
        ]
        self.vocabulary = settings["vocab_size"]
        self.context = min(setup["context"], settings["context_length"])
        options = {"intra_op_num_threads": setup.get("threads"), "enable_profiling": profile}
        session = {name: value for name, value in options.items() if value}

        start = time.perf_counter_ns()
        config = genai.Config(str(folder))
        config.overlay(json.dumps({"model": {"decoder": {"session_options": session}}}))
        config.clear_providers()
        if device != "cpu":
            config.append_provider(PROVIDERS.get(device, device))
        self.model = genai.Model(config)
        load_ms = since_ms(start)
        if profile:
            return

        nodes = nodes_by_provider(setup)
        share = 1 - nodes[CPU] / nodes.total()
        self.description = {
            "load_ms": load_ms,
            "device": device if share > 0 else "cpu",
            "engine_version": f"onnxruntime-genai {genai.__version__}",
            "threads": setup.get("threads"),
            "providers": nodes,
            "offloaded_share": share or None,
        }

    def reset(self, mask: list[int]) -> None:
        # Lets the last run's cache go before the next is allocated.
        self.generator: Any = None
        parameters = self.genai.GeneratorParams(self.model)
        parameters.set_search_options(do_sample=False, max_length=self.context)
        self.generator = self.genai.Generator(self.model, parameters)
        self.mask = self.numpy.array(mask, dtype=int)

    def feed(self, ids: list[int]) -> Any:
        self.generator.append_tokens(self.numpy.array(ids, dtype="int32"))
        return self.generator.get_logits()[0, -1]

    def pick_after(self, ids: list[int]) -> int:
        self.logits = self.feed(ids)
        self.logits[self.mask] = -3e38
        return int(self.logits.argmax())

    def logits_after(self, ids: list[int]) -> bytes:
        return bytes(self.feed(ids).astype("<f4").tobytes())

    def check_finite(self) -> None:
        if not self.numpy.isfinite(self.logits).all():
            raise ArithmeticError(NOT_FINITE)

    def detokenizer(self) -> Callable[[int], str]:
        self.tokenizer = self.genai.Tokenizer(self.model)
        stream = self.tokenizer.create_stream()
        return lambda id: str(stream.decode(id))


def nodes_by_provider(setup: Message) -> Counter[str]:
    """From one profiled step, in a process of its own so that it adds nothing to the peak."""
    with tempfile.TemporaryDirectory() as folder:
        command = [sys.executable, __file__, json.dumps(setup), f"{folder}/profile"]
        subprocess.run(command, stdin=subprocess.DEVNULL, check=True)
        events = [
            event for file in Path(folder).iterdir() for event in json.loads(file.read_text())
        ]
    nodes = {event["name"]: event.get("args", {}).get("provider") for event in events}
    return Counter(provider for provider in nodes.values() if provider)


if __name__ == "__main__":
    if len(sys.argv) > 1:
        profiled = Onnx(json.loads(sys.argv[1]), profile=sys.argv[2])
        profiled.reset([])
        profiled.pick_after([0])
        # The profile is written when the model goes.
        del profiled
    else:
        serve(Onnx)
