"""MLX, through mlx-lm's models."""

import time
from collections.abc import Callable
from importlib.metadata import version
from typing import Any

from worker import NOT_FINITE, Message, SteppedEngine, serve, since_ms

CHUNK_TOKENS = 2048
SINKS = 4


class Mlx(SteppedEngine):
    def __init__(self, setup: Message) -> None:
        import mlx.core as mx
        from mlx_lm import utils

        self.mx: Any = mx
        self.is_gpu = setup["device"] == "metal"
        if self.is_gpu and not mx.metal.is_available():
            raise RuntimeError("MLX finds no Metal device, and would fall back to the CPU")
        mx.set_default_device(mx.gpu if self.is_gpu else mx.cpu)
        start = time.perf_counter_ns()
        self.model, self.tokenizer = utils.load(setup["model"])[:2]
        load_ms = since_ms(start)

        self.window = setup.get("kv_window")
        self.reset([])
        logits = self.model(mx.array([[0]]), cache=self.cache)
        self.vocabulary = logits.shape[-1]
        gpu = mx.device_info() if self.is_gpu else {}
        self.description = {
            "load_ms": load_ms,
            "device": "metal" if mx.default_device() == mx.gpu else "cpu",
            "engine_version": f"mlx {version('mlx')}, mlx-lm {version('mlx-lm')}",
            "kv_window": self.window,
            "device_name": gpu.get("device_name"),
            "device_memory_bytes": gpu.get("max_recommended_working_set_size"),
            "activation_type": str(logits.dtype).rpartition(".")[2].replace("loat", ""),
            "offloaded_share": 1.0 if self.is_gpu else None,
            "bits_per_weight": utils.compute_bits_per_weight(self.model),
        }

    def reset(self, mask: list[int]) -> None:
        from mlx_lm.models import cache

        self.cache = cache.make_prompt_cache(self.model)
        # mlx-lm ignores its own `max_kv_size` for the models that make their cache themselves.
        for layer, own in enumerate(self.cache):
            if self.window and type(own) is cache.KVCache:
                self.cache[layer] = cache.RotatingKVCache(self.window, keep=SINKS)
        self.penalties = 0.0
        if mask:
            penalties = self.mx.zeros(self.vocabulary)
            penalties[self.mx.array(mask)] = -float("inf")
            self.penalties = penalties
            self.mx.eval(penalties)
        self.mx.synchronize()

    def feed(self, ids: list[int]) -> Any:
        # Evaluation is lazy, so asking for the cache alone skips these tokens' logits.
        for first in range(0, len(ids) - 1, CHUNK_TOKENS):
            self.model(self.mx.array([ids[:-1][first : first + CHUNK_TOKENS]]), cache=self.cache)
            self.mx.eval([layer.state for layer in self.cache])
        self.logits = self.model(self.mx.array([ids[-1:]]), cache=self.cache)[0, -1]
        return self.logits

    def pick_after(self, ids: list[int]) -> int:
        return int(self.mx.argmax(self.feed(ids) + self.penalties).item())

    def logits_after(self, ids: list[int]) -> bytes:
        return bytes(memoryview(self.feed(ids).astype(self.mx.float32)))

    def check_finite(self) -> None:
        if not self.mx.isfinite(self.logits).all().item():
            raise ArithmeticError(NOT_FINITE)

    def detokenizer(self) -> Callable[[int], str]:
        stream = self.tokenizer.detokenizer
        stream.reset()

        def show(id: int) -> str:
            stream.add_token(id)
            return str(stream.last_segment)

        return show

    def gpu_memory_bytes(self) -> int | None:
        return int(self.mx.get_peak_memory()) if self.is_gpu else None


if __name__ == "__main__":
    serve(Mlx)
