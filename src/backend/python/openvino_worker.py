"""OpenVINO GenAI, whose pipeline takes ids, runs its own loop, and streams its picks."""

import base64
import json
import os
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from options import count, one_of, read_options

from worker import Engine, Message, check_ids, serve, since_ms

OPTIONS = {
    "attention-backend": one_of({"pa": "PA", "sdpa": "SDPA"}),
    "kv-cache-precision": one_of({name: name for name in ("f32", "f16", "bf16", "u8", "u4")}),
    "inference-precision": one_of({name: name for name in ("f32", "f16", "bf16")}),
    "dynamic-quantization-group-size": lambda text: 0 if text == "0" else count(text),
}
# The options that are properties of the device.
PROPERTIES = {
    "kv-cache-precision": "KV_CACHE_PRECISION",
    "inference-precision": "INFERENCE_PRECISION_HINT",
    "dynamic-quantization-group-size": "DYNAMIC_QUANTIZATION_GROUP_SIZE",
}
NOT_PAGED = "paged attention could not run this model, so attention-backend is sdpa"
TEXT_IS_LATE = "its text streamer holds the last few tokens' text back"


def vocabulary_of(folder: Path) -> int:
    config = json.loads((folder / "config.json").read_text(encoding="utf-8"))
    return int(config.get("text_config", config)["vocab_size"])


class OpenVino(Engine):
    def __init__(self, setup: Message) -> None:
        options = read_options(setup, "openvino", OPTIONS)
        # Without this, importing OpenVINO would send telemetry to Intel.
        os.environ["OPENVINO_TELEMETRY_OPTOUT"] = "1"
        start = time.perf_counter_ns()
        import numpy
        import openvino
        import openvino_genai as genai

        import_ms = since_ms(start)
        self.numpy: Any = numpy
        self.openvino: Any = openvino
        self.genai: Any = genai
        self.folder, self.device = Path(setup["model"]), setup["device"].upper()
        self.vocabulary = vocabulary_of(self.folder)
        self.properties = {PROPERTIES[key]: options[key] for key in PROPERTIES if key in options}
        threads = setup.get("threads") if self.device == "CPU" else None
        if threads:
            self.properties["INFERENCE_NUM_THREADS"] = threads
        self.caveats = ["logits not checked"]

        start = time.perf_counter_ns()
        try:
            self.pipeline = self.load(options.get("attention-backend"), setup["context"])
        except RuntimeError:
            self.check_device()
            raise
        load_ms = since_ms(start)

        self.capabilities = ("visible", "schema")
        if self.device != "NPU":
            self.capabilities += ("score",) if self.is_paged else ("score", "reuse")
        self.is_holding = False
        self.scorer: Any = None
        self.description = {
            "load_ms": load_ms,
            "device": setup["device"],
            "engine_version": f"openvino-genai {genai.__version__.split('-')[0]}",
            "threads": threads,
            "engine_options": setup.get("engine_options") or {},
            "caveats": self.caveats,
            "load_parts": {"import_ms": import_ms},
        }

    def load(self, attention: str | None, context: int) -> Any:
        def pipeline(**more: object) -> Any:
            return self.genai.LLMPipeline(self.folder, self.device, **self.properties, **more)

        self.is_paged = False
        if self.device == "NPU":
            if attention == "PA":
                raise ValueError("an NPU has no paged attention; leave out attention-backend")
            self.caveats.append("padded prefill")
            return pipeline(MAX_PROMPT_LEN=context)
        if attention != "SDPA":
            # The pipeline's default, less the prefix cache, which would skip each later prefill.
            scheduler = self.genai.SchedulerConfig()
            scheduler.enable_prefix_caching = False
            scheduler.max_num_batched_tokens = 2**31 - 1
            try:
                paged = pipeline(scheduler_config=scheduler)
            except RuntimeError:
                if attention:
                    raise
                self.caveats.append(NOT_PAGED)
            else:
                self.is_paged = True
                return paged
        return pipeline(ATTENTION_BACKEND="SDPA")

    def check_device(self) -> None:
        found = self.openvino.Core().available_devices
        if not any(name.startswith(self.device) for name in found):
            raise RuntimeError(
                f"OpenVINO finds no {self.device} here, only {', '.join(found)}; "
                f"it needs an Intel {self.device} and its driver"
            ) from None

    def generate(
        self,
        ids: list[int],
        count: int,
        ends: set[int],
        is_masked: bool,
        take: Callable[[int], Any],
        schema: Message | None = None,
    ) -> tuple[int, Any]:
        """Returns the start time and the result. `take` gets each id, and may return a status."""
        genai, running = self.genai, self.genai.StreamingStatus.RUNNING

        def write(_: object, picked: int | list[int]) -> Any:
            statuses = [take(id) for id in (picked if isinstance(picked, list) else [picked])]
            return next((status for status in statuses if status is not None), running)

        streamer = type(
            "Streamer", (genai.StreamerBase,), {"write": write, "end": lambda _: None}
        )()
        # A new configuration is greedy, whatever the model's generation_config.json asks for.
        config = genai.GenerationConfig()
        config.max_new_tokens = count
        config.min_new_tokens = count if is_masked else 0
        config.stop_token_ids = {id for id in ends if id < self.vocabulary}
        config.ignore_eos = not config.stop_token_ids
        if schema:
            config.structured_output_config = genai.StructuredOutputConfig(
                json_schema=json.dumps(schema)
            )
        prompt = self.openvino.Tensor(self.numpy.array([ids], dtype="int64"))
        start = time.perf_counter_ns()
        return start, self.pipeline.generate(prompt, config, streamer)

    def release(self) -> None:
        if self.is_holding:
            self.pipeline.finish_chat()
        self.is_holding = False

    def hold(self, request: Message) -> Message:
        """Fills the cache by a turn that is cancelled.

        Such a turn leaves its ids in the cache, and the next turn keeps the ids that it shares.
        """
        self.release()
        ids, shared = check_ids(request["ids"], self.vocabulary), request["shared"]
        if not 1 <= shared <= len(ids):
            raise ValueError("`shared` must be from 1 to the number of ids")
        self.pipeline.start_chat()
        self.is_holding = True
        self.generate(ids, 1, set(), False, lambda _: self.genai.StreamingStatus.CANCEL)
        return {}

    def run(self, request: Message) -> Message:
        prompt = check_ids(request["ids"], self.vocabulary)
        if "schema_after" in request:
            raise ValueError(
                "OpenVINO would hold the model's reasoning to the schema too; "
                "leave out --json-schema, or use another backend"
            )
        if not request.get("reuse"):
            self.release()
        is_visible, ends = request.get("visible"), set(request.get("mask", []))
        ids: list[int] = []
        times_ns: list[int] = []
        # The text that came with each id.
        pieces: list[str] = []

        def show(text: str) -> None:
            pieces[-1] += text

        def take(id: int) -> None:
            if text_streamer and id in ends:
                return
            if text_streamer:
                pieces.append("")
                text_streamer.write(id)
            times_ns.append(time.perf_counter_ns())
            ids.append(id)

        text_streamer = is_visible and self.genai.TextStreamer(self.pipeline.get_tokenizer(), show)
        try:
            start, result = self.generate(
                prompt, request["count"], ends, not is_visible, take, request.get("schema")
            )
            end_ms = since_ms(start)
        finally:
            self.release()
        answer = {
            "ids": ids,
            "token_ms": [(time_ns - start) / 1e6 for time_ns in times_ns],
            "prompt_tokens": len(prompt),
            "cached_tokens": len(prompt) - result.perf_metrics.get_num_input_tokens(),
        }
        if not text_streamer:
            return answer
        if ids:
            text_streamer.end()
        return answer | {
            "pieces": pieces,
            "ended_ms": end_ms if len(ids) < request["count"] else None,
            "caveats": [TEXT_IS_LATE],
        }

    def score(self, request: Message) -> Message:
        """Gets logits from a separate copy of the model, since the pipeline gives none."""
        numpy, ids = self.numpy, check_ids(request["ids"], self.vocabulary)
        if self.scorer is None:
            model = self.folder / "openvino_model.xml"
            compiled = self.openvino.Core().compile_model(model, self.device, self.properties)
            self.scorer, self.scored = compiled.create_infer_request(), 0
        if not request.get("append"):
            self.scorer.reset_state()
            self.scored = 0
        end = self.scored + len(ids)
        inputs = {
            "input_ids": numpy.array([ids], dtype="int64"),
            "attention_mask": numpy.ones((1, end), dtype="int64"),
            "position_ids": numpy.arange(self.scored, end, dtype="int64")[None],
            "beam_idx": numpy.zeros(1, dtype="int32"),
        }
        taken = {name for port in self.scorer.model_inputs for name in port.names}
        logits = self.scorer.infer({name: inputs[name] for name in taken & set(inputs)})["logits"]
        self.scored = end
        rows = logits[0, -request["rows"] :].astype("<f4")
        return {"logits": [base64.b64encode(row.tobytes()).decode() for row in rows]}


if __name__ == "__main__":
    serve(OpenVino)
