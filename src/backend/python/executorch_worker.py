"""ExecuTorch, whose program takes ids with their position, and gives logits."""

import ctypes
import mmap
import os
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from options import read_options

from worker import NOT_FINITE, CacheKeepingEngine, Message, serve, since_ms

XNNPACK = "XnnpackBackend"
# Under the package's folder: the kernels for attention, and for quantized embeddings.
KERNELS = ("extension/llm/custom_ops/*custom_ops_aot_lib.*", "kernels/quantized/*ops_aot_lib.*")
PYTORCH_LOADED = "its memory and its import include PyTorch's library, which an app would not have"
NOT_DELEGATED = "this program does not use XNNPACK, so it is far slower than it could be"
KEEPS_STATE = (
    "this program keeps state from one prompt to the next, so its replies are wrong; "
    "export it again with a newer ExecuTorch"
)


def import_runtime() -> Any:
    """Imports the bindings and a language model's kernels.

    It avoids importing torch itself, which would add far more.
    """
    os.environ["EXECUTORCH_PYBINDINGS_TENSOR_OUTPUT"] = "executorch"
    from executorch.extension.pybindings import portable_lib

    package = Path(portable_lib.__file__).parents[2]
    for library in (path for pattern in KERNELS for path in package.glob(pattern)):
        try:
            ctypes.CDLL(str(library))
        except OSError:
            # Some builds find PyTorch's libraries only once it has loaded them.
            import torch

            torch.ops.load_library(str(library))
    return portable_lib


def delegates_in(program: str, known: list[str]) -> list[str]:
    """The known backends that the file names. The bindings do not report them."""
    with open(program, "rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
        # With this header, the weights come after the flatbuffer, whose size it gives.
        end = int.from_bytes(data[16:24], "little") if data[8:12] == b"eh00" else len(data)
        strings = {name: len(name).to_bytes(4, "little") + name.encode() for name in known}
        return [name for name, string in strings.items() if data.find(string, 0, end) >= 0]


class ExecuTorch(CacheKeepingEngine):
    def __init__(self, setup: Message) -> None:
        read_options(setup, "executorch", {})
        start = time.perf_counter_ns()
        import numpy

        self.numpy: Any = numpy
        runtime = import_runtime()
        import_ms = since_ms(start)

        start = time.perf_counter_ns()
        if setup.get("threads"):
            runtime._unsafe_reset_threadpool(setup["threads"])
        self.program = runtime._load_program(setup["model"])
        self.read_shapes()
        self.forward = self.program.load_method("forward")
        load_ms = since_ms(start)

        start = time.perf_counter_ns()
        from importlib.metadata import version

        delegates = delegates_in(setup["model"], runtime._get_registered_backend_names())
        if others := ", ".join(name for name in delegates if name != XNNPACK):
            raise ValueError(f"this program runs on {others}; give --model an export for XNNPACK")
        warnings = [] if delegates else [NOT_DELEGATED]
        # The check reads the whole model, which would warm the first prefill.
        if not setup.get("is_cold") and not self.starts_afresh():
            warnings.append(KEEPS_STATE)
        self.tokenizer_file = Path(setup["model"]).with_name("tokenizer.json")
        self.tokenizer: Any = None
        self.description = {
            "load_ms": load_ms,
            "device": "cpu",
            "engine_version": f"executorch {version('executorch')}",
            "threads": runtime._threadpool_get_thread_count(),
            "caveats": [PYTORCH_LOADED],
            "warnings": warnings,
            "load_parts": {"import_ms": import_ms, "probe_ms": since_ms(start)},
        }

    def read_shapes(self) -> None:
        methods = map(self.program.get_method_name, range(self.program.num_methods()))
        constants = {
            name: self.program.load_method(name)(())[0]
            for name in methods
            if name in ("get_max_context_len", "get_max_seq_len")
        }
        forward = self.program.method_meta("forward")
        if forward.num_inputs() != 2 or not constants:
            raise ValueError(
                "this program is not a language model that takes ids and their position; "
                "give --model one from export_llm with use_kv_cache, or from optimum-executorch"
            )
        # The most tokens that the cache holds, and that one call takes.
        self.context = constants.get("get_max_context_len") or constants["get_max_seq_len"]
        self.chunk = forward.input_tensor_meta(0).sizes()[-1]
        # export_llm's programs take the first id's position, and optimum's take each id's.
        self.takes_each_position = forward.input_tensor_meta(1).sizes()[-1] > 1
        self.vocabulary = forward.output_tensor_meta(0).sizes()[-1]

    def starts_afresh(self) -> bool:
        rows = []
        for _ in range(2):
            self.reset([])
            rows.append(self.logits_after([1, 2, 3]))
        return rows[0] == rows[1]

    def check_fits(self, tokens: int) -> None:
        if tokens > self.context:
            raise ValueError(
                f"this program holds {self.context} tokens, and the prompt with its reply needs "
                f"{tokens}; use a shorter prompt, or a program made for a longer context"
            )

    def feed(self, ids: list[int]) -> Any:
        """Appends the ids, and gives the next logits."""
        numpy = self.numpy
        self.check_fits(self.position + len(ids))
        for first in range(0, len(ids), self.chunk):
            chunk = ids[first : first + self.chunk]
            end = self.position + (len(chunk) if self.takes_each_position else 1)
            positions = numpy.arange(self.position, end, dtype="int64")
            logits = self.forward((numpy.array([chunk], dtype="int64"), positions))[0]
            self.position += len(chunk)
        if logits.dtype == "bfloat16":
            raise ValueError(
                "this program gives bfloat16 logits; export it in fp32, as for XNNPACK"
            )
        return numpy.asarray(logits).reshape(-1, self.vocabulary)[-1]

    def run(self, request: Message) -> Message:
        self.check_fits(len(request["ids"]) + request["count"])
        return super().run(request)

    def reset(self, mask: list[int]) -> None:
        self.position, self.mask = 0, set(mask)

    def pick_after(self, ids: list[int]) -> int:
        self.logits = self.feed(ids)
        best = int(self.logits.argmax())
        if best in self.mask:
            allowed = self.logits.copy()
            allowed[list(self.mask)] = -self.numpy.inf
            best = int(allowed.argmax())
        return best

    def logits_after(self, ids: list[int]) -> bytes:
        return bytes(self.feed(ids).astype("<f4").tobytes())

    def check_finite(self) -> None:
        if not self.numpy.isfinite(self.logits).all():
            raise ArithmeticError(NOT_FINITE)

    def fill(self, ids: list[int]) -> None:
        if len(ids) > 1:
            self.feed(ids[:-1])
        # A program does not say what state it has. If its last held id gives the same logits
        # again at the same position, going back there has lost nothing.
        self.held_ids, self.held_logits = ids, self.logits_after(ids[-1:])

    def rewind(self, kept: int) -> bool:
        ids, self.position = self.held_ids, 0
        self.fill(ids[:kept])
        self.feed(ids[kept:])
        return self.restore(kept)

    def save(self) -> None:
        return None

    def restore(self, kept: int) -> bool:
        self.position = kept - 1
        return self.logits_after(self.held_ids[-1:]) == self.held_logits

    def detokenizer(self) -> Callable[[int], str]:
        from tokenizers import Tokenizer

        self.tokenizer = self.tokenizer or Tokenizer.from_file(str(self.tokenizer_file)).compile()
        stream = self.tokenizer.decode_stream(skip_special_tokens=True)
        return lambda id: stream.step(id) or ""


if __name__ == "__main__":
    serve(ExecuTorch)
