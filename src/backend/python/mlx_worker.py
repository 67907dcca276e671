"""MLX, through mlx-lm's models, and driven as its own loop drives them."""

import copy
import time
from collections import Counter
from collections.abc import Callable, Iterator
from typing import Any

from options import count, one_of, read_options

from worker import NOT_FINITE, CacheKeepingEngine, Message, serve, since_ms

OPTIONS = {
    "prefill-step-size": count,
    "kv-bits": one_of({str(bits): bits for bits in (2, 3, 4, 5, 6, 8)}),
    "kv-group-size": one_of({str(size): size for size in (32, 64, 128)}),
}
# These four values are mlx-lm's own defaults.
PREFILL_STEP_TOKENS = 2048
KV_GROUP_SIZE = 64
SINKS = 4
STEPS_BETWEEN_FREEING = 256
DEFAULT_DRAFT_TOKENS = 4


class Mlx(CacheKeepingEngine):
    def __init__(self, setup: Message) -> None:
        self.options = read_options(setup, "mlx", OPTIONS)
        start = time.perf_counter_ns()
        import mlx.core as mx
        from mlx_lm import utils
        from mlx_lm.models import cache

        import_ms = since_ms(start)
        self.mx: Any = mx
        self.caches: Any = cache
        self.is_gpu = setup["device"] == "metal"
        if self.is_gpu and not mx.metal.is_available():
            raise RuntimeError("MLX finds no Metal device, and would fall back to the CPU")
        mx.set_default_device(mx.gpu if self.is_gpu else mx.cpu)
        gpu = mx.device_info() if self.is_gpu else {}
        gpu_bytes = gpu.get("max_recommended_working_set_size")
        if gpu_bytes:
            # Without this, macOS may page the weights out between steps.
            mx.set_wired_limit(gpu_bytes)
        start = time.perf_counter_ns()
        self.model, self.tokenizer, config = utils.load(setup["model"], return_config=True)
        load_ms = since_ms(start)

        # Nothing here runs the model, which would warm a cold start.
        start = time.perf_counter_ns()
        from importlib.metadata import version

        self.window = setup.get("kv_window")
        self.vocabulary = self.vocabulary_in(config)
        self.check_cache_options()
        self.description = {
            "load_ms": load_ms,
            "device": "metal" if mx.default_device() == mx.gpu else "cpu",
            "engine_version": f"mlx {version('mlx')}, mlx-lm {version('mlx-lm')}",
            "kv_window": self.window,
            "engine_options": setup.get("engine_options") or {},
            "device_name": gpu.get("device_name"),
            "device_memory_bytes": gpu_bytes,
            "activation_type": self.activation_type(),
            "offloaded_share": 1.0 if self.is_gpu else None,
            "bits_per_weight": utils.compute_bits_per_weight(self.model),
            "caveats": ["its first gap between tokens also holds a step that is queued ahead"],
            "load_parts": {"import_ms": import_ms, "probe_ms": since_ms(start)},
        }

    def vocabulary_in(self, config: Message) -> int:
        size = config.get("text_config", {}).get("vocab_size") or config.get("vocab_size")
        # A shape is known without computing anything.
        return int(size or self.model(self.mx.array([[0]])).shape[-1])

    def activation_type(self) -> str:
        """MLX computes in the type of the weights, or of their scales if they are quantized."""
        from mlx.utils import tree_flatten

        sizes: Counter[str] = Counter()
        for _, array in tree_flatten(self.model.parameters()):
            if self.mx.issubdtype(array.dtype, self.mx.floating):
                sizes[str(array.dtype)] += array.size
        return sizes.most_common(1)[0][0].rpartition(".")[2].replace("loat", "")

    def check_cache_options(self) -> None:
        if "kv-bits" not in self.options:
            if "kv-group-size" in self.options:
                raise ValueError("kv-group-size is for a quantized cache; give kv-bits too")
        elif any(isinstance(layer, self.caches.RotatingKVCache) for layer in self.new_cache()):
            raise ValueError("mlx-lm cannot quantize a cache that has a window; leave out kv-bits")

    def new_cache(self) -> list[Any]:
        cache = list(self.caches.make_prompt_cache(self.model))
        # mlx-lm ignores its own `max_kv_size` for the models that make their cache themselves.
        for layer, own in enumerate(cache):
            if self.window and type(own) is self.caches.KVCache:
                cache[layer] = self.caches.RotatingKVCache(self.window, keep=SINKS)
        return cache

    def reset(self, mask: list[int]) -> None:
        self.cache = self.new_cache()
        self.saved_layers: dict[int, Any] = {}
        self.penalties = None
        if mask:
            penalties = self.mx.zeros(self.vocabulary)
            penalties[self.mx.array(mask)] = -float("inf")
            self.penalties = penalties
            self.mx.eval(penalties)
        self.mx.synchronize()

    def forward(self, ids: Any) -> Any:
        """Builds a step for an array of ids. MLX computes only what is then asked for."""
        logits = self.model(ids[None], cache=self.cache)
        if bits := self.options.get("kv-bits"):
            group_size = self.options.get("kv-group-size", KV_GROUP_SIZE)
            for index, layer in enumerate(self.cache):
                if hasattr(layer, "to_quantized"):
                    self.cache[index] = layer.to_quantized(group_size=group_size, bits=bits)
        return logits[0, -1]

    def fill(self, ids: list[int]) -> None:
        step_tokens = self.options.get("prefill-step-size", PREFILL_STEP_TOKENS)
        for first in range(0, len(ids), step_tokens):
            self.forward(self.mx.array(ids[first : first + step_tokens]))
            # Asking for the cache alone skips these tokens' logits.
            self.mx.eval([layer.state for layer in self.cache])
            self.mx.clear_cache()

    def queue_pick(self, ids: Any) -> Any:
        """Queues the work for the next id, and returns that id as a lazy array."""
        self.logits = logits = self.forward(ids)
        masked = logits if self.penalties is None else logits + self.penalties
        picked = self.mx.argmax(masked, keepdims=True)
        self.mx.async_eval(picked)
        return picked

    def picks_after(self, ids: list[int], count: int) -> Iterator[int]:
        self.fill(ids[:-1])
        picked = self.queue_pick(self.mx.array(ids[-1:]))
        # The first id is read before the next step is queued. Queueing can wait for the device,
        # which would put the second step in the first step's time.
        yield picked.item()
        if count == 1:
            return
        picked = self.queue_pick(picked)
        for step in range(count - 2):
            # The next step is built and queued while the device still works on this one.
            current, picked = picked, self.queue_pick(picked)
            yield current.item()
            if step % STEPS_BETWEEN_FREEING == 0:
                self.mx.clear_cache()
        yield picked.item()

    def pick_after(self, ids: list[int]) -> int:
        return next(self.picks_after(ids, 1))

    def logits_after(self, ids: list[int]) -> bytes:
        self.fill(ids[:-1])
        logits = self.forward(self.mx.array(ids[-1:]))
        return bytes(memoryview(logits.astype(self.mx.float32)))

    def check_finite(self) -> None:
        if not self.mx.isfinite(self.logits).all().item():
            raise ArithmeticError(NOT_FINITE)

    def rewind(self, kept: int) -> bool:
        if not all(layer.is_trimmable() and hasattr(layer, "offset") for layer in self.cache):
            return False
        for layer in self.cache:
            layer.trim(layer.offset - kept)
        return True

    def save(self) -> None:
        # The other layers can always be trimmed, so a copy of them would only add to the peak.
        whole = (self.caches.KVCache, self.caches.QuantizedKVCache)
        self.saved_layers = {
            index: copy.deepcopy(layer)
            for index, layer in enumerate(self.cache)
            if type(layer) not in whole
        }

    def restore(self, kept: int) -> bool:
        for index, layer in enumerate(self.cache):
            if index in self.saved_layers:
                self.cache[index] = copy.deepcopy(self.saved_layers[index])
            else:
                layer.trim(layer.offset - kept)
        self.mx.eval([layer.state for layer in self.cache])
        self.mx.synchronize()
        return True

    def detokenizer(self) -> Callable[[int], str]:
        stream = self.tokenizer.detokenizer
        stream.reset()

        def show(id: int) -> str:
            stream.add_token(id)
            return str(stream.last_segment)

        return show

    def gpu_memory_bytes(self) -> int | None:
        return int(self.mx.get_peak_memory()) if self.is_gpu else None


class SpeculatingMlx(Mlx):
    """With a draft model, in mlx-lm's own loop. The drafter's cache follows the model's."""

    capabilities = ("visible", "reuse")

    def __init__(self, setup: Message) -> None:
        if setup.get("kv_window") or "kv-bits" in (setup.get("engine_options") or {}):
            raise ValueError("bench speculates on mlx with a plain cache; leave out its settings")
        super().__init__(setup)
        from mlx_lm import utils
        from mlx_lm.generate import speculative_generate_step

        start = time.perf_counter_ns()
        self.drafter = utils.load(setup["drafter"])[0]
        self.description["load_ms"] += since_ms(start)
        self.speculate: Any = speculative_generate_step
        self.draft_tokens = setup.get("draft_tokens") or DEFAULT_DRAFT_TOKENS
        self.description |= {
            "speculate": setup["speculate"],
            "draft_tokens": self.draft_tokens,
            "caveats": ["its first token comes after the first draft"],
        }
        if not self.caches.can_trim_prompt_cache(self.new_cache()):
            raise ValueError("mlx-lm cannot speculate with a recurrent model; leave it out")

    def new_cache(self) -> list[Any]:
        return [*super().new_cache(), *self.caches.make_prompt_cache(self.drafter)]

    def forward(self, ids: Any) -> Any:
        layers = len(self.model.layers)
        self.drafter(ids[None], cache=self.cache[layers:])
        return self.model(ids[None], cache=self.cache[:layers])[0, -1]

    def picks_after(self, ids: list[int], count: int) -> Iterator[int]:
        self.fill(ids[:-1])
        picks = self.speculate(
            self.mx.array(ids[-1:]),
            self.model,
            self.drafter,
            num_draft_tokens=self.draft_tokens,
            max_tokens=count,
            prompt_cache=self.cache,
        )
        # Each step ends with the one token that the model made itself.
        starts_step = True
        for made, (id, self.logits, is_drafted) in enumerate(picks):
            self.drafts["drafted_tokens"] += starts_step * min(self.draft_tokens, count - made)
            self.drafts["steps"] += starts_step
            self.drafts["accepted_tokens"] += is_drafted
            starts_step = not is_drafted
            yield id

    def run(self, request: Message) -> Message:
        if not request.get("visible"):
            raise ValueError("mlx speculates only on replies that end by themselves")
        self.drafts = {"drafted_tokens": 0, "accepted_tokens": 0, "steps": 0}
        return super().run(request) | {"drafts": self.drafts}


if __name__ == "__main__":
    serve(lambda setup: SpeculatingMlx(setup) if setup.get("speculate") else Mlx(setup))
