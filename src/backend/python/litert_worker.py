"""LiteRT-LM, which takes and gives only text."""

import time
from importlib.metadata import version
from pathlib import Path
from typing import Any

from worker import Engine, Message, serve, since_ms

# The prompt has been through its template already.
PASS_THROUGH = "{% for m in messages %}{% for p in m.content %}{{ p.text }}{% endfor %}{% endfor %}"


class LiteRt(Engine):
    capabilities = ("text", "visible")

    def __init__(self, setup: Message) -> None:
        import litert_lm

        self.api: Any = litert_lm
        is_gpu, activations = setup["device"] == "gpu", setup.get("activations")
        backends = litert_lm.Backend
        cache = Path(setup["cache"]) if setup.get("cache") else None
        if cache:
            cache.mkdir(parents=True, exist_ok=True)
        types = litert_lm.ActivationDataType
        start = time.perf_counter_ns()
        self.engine = litert_lm.Engine(
            setup["model"],
            backend=backends.GPU() if is_gpu else backends.CPU(thread_count=setup.get("threads")),
            max_num_tokens=setup["context"],
            cache_dir=str(cache) if cache else None,
            activation_data_type={"f32": types.FLOAT32, "f16": types.FLOAT16}.get(
                activations or ""
            ),
            enable_benchmark=True,
        )
        self.description = {
            "load_ms": since_ms(start),
            "device": setup["device"],
            "engine_version": f"litert-lm {version('litert-lm')}",
            "threads": None if is_gpu else setup.get("threads"),
            "activation_type": activations,
            "caveats": ["text only", "padded prefill", "logits not checked"]
            + ["GPU use not proven"] * is_gpu,
        }

    def prompt(self, request: Message) -> tuple[str, str | None]:
        """The text to send, and the template for it. None is the bundle's own."""
        if request.get("message") is not None:
            return request["message"], None
        text, ids = request["text"], request.get("ids", [])
        bos = self.engine.bos_token_id
        # A bundle that has a start token adds it by itself.
        if bos is not None and ids[:1] == [bos]:
            ids = ids[1:]
            text = self.engine.detokenize(ids)
        if ids and list(self.engine.tokenize(text)) != ids:
            raise ValueError(
                "LiteRT-LM would read this prompt's text as other ids; use another --prompt"
            )
        return text, PASS_THROUGH

    def run(self, request: Message) -> Message:
        text, template = self.prompt(request)
        count, is_visible = request["count"], request.get("visible")
        own_ends = [end[0] for end in self.engine.eos_token_ids if len(end) == 1]
        mask = self.api.SuppressTokensConfig(request.get("mask") or own_ends)
        with self.engine.create_conversation(
            sampler_config=self.api.SamplerConfig(top_k=1, top_p=1.0, temperature=0.0),
            thinking_config=self.api.ThinkingConfig(enable_thinking=False),
            chat_template=template,
        ) as conversation:
            start = time.perf_counter_ns()
            stream = conversation.send_message_async(
                text, suppress_tokens_config=None if is_visible else mask, max_output_tokens=count
            )
            chunks = [(since_ms(start), chunk) for chunk in stream]
            end_ms = since_ms(start)
            counts = conversation.get_benchmark_info()
        tokens = counts.last_decode_token_count
        return {
            "token_ms": [ms for ms, _ in chunks],
            "pieces": [
                "".join(part.get("text", "") for part in chunk["content"]) for _, chunk in chunks
            ],
            "tokens": tokens,
            "ended_ms": end_ms if is_visible and tokens < count else None,
            "prompt_tokens": counts.last_prefill_token_count,
            "cached_tokens": 0,
        }


if __name__ == "__main__":
    serve(LiteRt)
