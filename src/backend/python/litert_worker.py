"""LiteRT-LM, which takes and gives only text."""

import os
import time
from pathlib import Path
from typing import Any

from options import folder, read_options, switch

from worker import Engine, Message, serve, since_ms

OPTIONS = {
    "ynnpack": switch,
    "ringbuffers-local-attention": switch,
    "weight-cache": switch,
    "dispatch-lib-dir": folder,
}
# A template that changes nothing, for a prompt that has already been through its template.
PASS_THROUGH = "{% for m in messages %}{% for p in m.content %}{{ p.text }}{% endfor %}{% endfor %}"
NO_WEIGHT_CACHE = ":nocache"
# LiteRT-LM does not give its vocabulary's size, and ignores an id beyond it.
MOST_IDS = 2**19
NEEDS_TOKENIZER = "add a backend that reads the GGUF file, such as cpu"
LAST_TOKEN_TIMED = "the last reused token is computed on the clock"
NO_IDS_TO_HOLD = f"keeps no cache without bench's tokenizer; {NEEDS_TOKENIZER}"
ONE_TOKEN_LATE = "its text comes one token late, so TTFT holds a step that the decode rate lacks"


def ends_with_two_at_once(times_ms: list[float]) -> bool:
    """Whether the last gap is under a tenth of the mean of the others."""
    if len(times_ms) < 3:
        return False
    mean_gap_ms = (times_ms[-2] - times_ms[0]) / (len(times_ms) - 2)
    return times_ms[-1] - times_ms[-2] < mean_gap_ms / 10


def drop_weight_cache(cache: Path, model: str) -> list[str]:
    """Takes the runtime's own copy of the weights out of the page cache, and gives any caveat."""
    files = [file for file in cache.iterdir() if file.name.startswith(Path(model).name)]
    if not files:
        return ["a start also wrote its weight cache, as an app's very first does"]
    advise = getattr(os, "posix_fadvise", None)
    if not advise:
        return ["its weight cache was warm"]
    for path in files:
        with path.open("rb") as file:
            # A page that has yet to be written cannot be dropped.
            os.fsync(file)
            advise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
    return []


class LiteRt(Engine):
    capabilities = ("text", "visible", "history", "reuse")

    def __init__(self, setup: Message) -> None:
        options = read_options(setup, "litert", OPTIONS)
        start = time.perf_counter_ns()
        import litert_lm

        self.api: Any = litert_lm
        # This loads the library itself, and reads no more of the bundle than the engine will.
        with litert_lm.ModelInfo(setup["model"]) as bundle:
            self.bundle_context = bundle.max_context_tokens or None
            speculates = bool(setup.get("speculate"))
            if speculates and not bundle.llm.has_speculative_decoding_support():
                raise ValueError(
                    "this bundle has no drafter; use one that has, or leave out --speculate on"
                )
        import_ms = since_ms(start)

        start = time.perf_counter_ns()
        from importlib.metadata import version

        engine_version = f"litert-lm {version('litert-lm-api')}"
        device, activations = setup["device"], setup.get("activation_type")
        caveats = ["text only", "padded prefill", "logits not checked"]
        caveats += [f"{device.upper()} use not proven"] * (device != "cpu")
        cache = setup.get("cache") if options.get("weight-cache", True) else NO_WEIGHT_CACHE
        if cache and cache != NO_WEIGHT_CACHE:
            Path(cache).mkdir(parents=True, exist_ok=True)
            if setup.get("is_cold"):
                caveats += drop_weight_cache(Path(cache), setup["model"])
        probe_ms = since_ms(start)

        types = litert_lm.ActivationDataType
        start = time.perf_counter_ns()
        self.engine = litert_lm.Engine(
            setup["model"],
            backend=self.backend(setup, options.get("dispatch-lib-dir")),
            max_num_tokens=min(setup["context"], self.bundle_context or setup["context"]),
            cache_dir=cache,
            activation_data_type={"f32": types.FLOAT32, "f16": types.FLOAT16}.get(
                activations or ""
            ),
            enable_benchmark=True,
            enable_speculative_decoding=speculates,
            enable_ynnpack=options.get("ynnpack"),
            use_ringbuffers_local_attention=options.get("ringbuffers-local-attention"),
        )
        # A conversation that has taken these ids, if the last request was `hold`.
        self.held: tuple[Any, list[int]] | None = None
        self.description = {
            "load_ms": since_ms(start),
            "device": device,
            "engine_version": engine_version,
            "threads": setup.get("threads") if device == "cpu" else None,
            "activation_type": activations,
            "speculate": setup.get("speculate"),
            "engine_options": setup.get("engine_options") or {},
            "caveats": caveats,
            "load_parts": {"import_ms": import_ms, "probe_ms": probe_ms},
        }

    def backend(self, setup: Message, dispatch_folder: str | None) -> Any:
        backends = self.api.Backend
        if setup["device"] == "npu":
            try:
                return backends.NPU(litert_dispatch_lib_dir=dispatch_folder)
            except RuntimeError as error:
                raise RuntimeError(
                    f"{error} For another NPU, give the folder of its LiteRT dispatch library "
                    "as --engine-option dispatch-lib-dir=FOLDER"
                ) from None
        if dispatch_folder:
            raise ValueError(
                f"dispatch-lib-dir is only for npu; leave it out for {setup['device']}"
            )
        if setup["device"] == "gpu":
            return backends.GPU()
        return backends.CPU(thread_count=setup.get("threads"))

    def conversation(self, template: str | None, history: list[Message] | None = None) -> Any:
        """A new conversation. Without a `template`, it uses the bundle's own."""
        return self.engine.create_conversation(
            messages=history,
            sampler_config=self.api.SamplerConfig(top_k=1, top_p=1.0, temperature=0.0),
            thinking_config=self.api.ThinkingConfig(enable_thinking=False),
            chat_template=template,
        )

    def without_start(self, ids: list[int]) -> list[int]:
        """The ids without their start token, which the bundle adds by itself."""
        return ids[1:] if ids[:1] == [self.engine.bos_token_id] else ids

    def text_of(self, ids: list[int]) -> str | None:
        """A text that the engine reads as just these ids, if there is one."""
        try:
            text = str(self.engine.detokenize(ids)) if ids else ""
        except (RuntimeError, UnicodeDecodeError):
            return None
        return text if text and list(self.engine.tokenize(text)) == ids else None

    def check_fits(self, tokens: int) -> None:
        if self.bundle_context and tokens > self.bundle_context:
            raise ValueError(
                f"this bundle holds {self.bundle_context} tokens, and the prompt with its reply "
                f"needs {tokens}; use a shorter prompt, or a bundle made for a longer context"
            )

    def release(self) -> None:
        if self.held:
            self.held[0].close()
        self.held = None

    def hold(self, request: Message) -> Message:
        """A conversation cannot be rewound or copied, so each `hold` is a prefill."""
        self.release()
        ids = request["ids"]
        if not 1 <= request["shared"] <= len(ids):
            raise ValueError("`shared` must be from 1 to the number of ids")
        if request["shared"] < len(ids):
            return {}
        self.check_fits(len(ids))
        text, last = self.text_of(self.without_start(ids[:-1])), ids[-1]
        if text is None or self.text_of([last]) is None or [last] in self.engine.eos_token_ids:
            return {}
        # Every message gets a reply, so the last id is made the only one that can be picked.
        others = self.api.SuppressTokensConfig([id for id in range(MOST_IDS) if id != last])
        conversation = self.conversation(PASS_THROUGH)
        self.held = conversation, ids
        reply = conversation.send_message(text, suppress_tokens_config=others, max_output_tokens=1)
        if conversation.token_count != len(ids) or str(reply) != self.text_of([last]):
            self.release()
        return {}

    def whole_text(self, request: Message) -> str:
        text, ids = request["text"], request.get("ids", [])
        own_ids = self.without_start(ids)
        if own_ids != ids:
            text = self.engine.detokenize(own_ids)
        if ids and list(self.engine.tokenize(text)) != own_ids:
            raise ValueError(
                "LiteRT-LM would read this prompt's text as other ids; "
                "use another --prompt or --depth"
            )
        return str(text)

    def rendered(self, conversation: Any, request: Message) -> str:
        """The prompt as the bundle's template renders it.

        A template that was made for an older release may lose messages.
        """
        text = str(conversation.render_message_to_string(request["message"]))
        earlier = [message["content"] for message in request.get("history", [])]
        # A template may take the thinking out of a reply.
        contents = [content.rpartition("</think>")[2] for content in earlier]
        if any(content.strip() not in text for content in [*contents, request["message"]]):
            raise ValueError(
                "this bundle's chat template fails or drops a message with this LiteRT-LM; "
                f"use a newer bundle or --raw, or {NEEDS_TOKENIZER}"
            )
        return text

    def run(self, request: Message) -> Message:
        ids = request.get("ids", [])
        if self.held and request.get("reuse") and ids[: len(self.held[1])] == self.held[1]:
            conversation, cached = self.held[0], len(self.held[1])
            if (rest := self.text_of(ids[cached:])) is not None:
                self.held = None
                with conversation:
                    self.check_fits(len(ids) + request["count"])
                    answer = self.send(conversation, rest, request, cached)
                answer["caveats"].append(LAST_TOKEN_TIMED)
                return answer
        self.release()
        is_message = request.get("message") is not None
        template = None if is_message else PASS_THROUGH
        with self.conversation(template, request.get("history")) as conversation:
            whole = self.rendered(conversation, request) if is_message else self.whole_text(request)
            self.check_fits((len(ids) or len(self.engine.tokenize(whole))) + request["count"])
            answer = self.send(conversation, request["message"] if is_message else whole, request)
        if request.get("reuse") and not ids:
            answer["caveats"].append(NO_IDS_TO_HOLD)
        return answer

    def send(self, conversation: Any, text: str, request: Message, cached: int = 0) -> Message:
        count, is_visible = request["count"], request.get("visible")
        own_ends = [end[0] for end in self.engine.eos_token_ids if len(end) == 1]
        mask = self.api.SuppressTokensConfig(request.get("mask") or own_ends)
        start = time.perf_counter_ns()
        stream = conversation.send_message_async(
            text, suppress_tokens_config=None if is_visible else mask, max_output_tokens=count
        )
        chunks = [(since_ms(start), chunk) for chunk in stream]
        end_ms = since_ms(start)
        counts = conversation.get_benchmark_info()
        tokens = counts.last_decode_token_count
        # A chunk of the model's thinking has no content.
        contents = [chunk.get("content", []) for _, chunk in chunks]
        times_ms = [ms for ms, _ in chunks]
        return {
            "token_ms": times_ms,
            "pieces": ["".join(part.get("text", "") for part in parts) for parts in contents],
            "tokens": tokens,
            "ended_ms": end_ms if is_visible and tokens < count else None,
            "prompt_tokens": cached + counts.last_prefill_token_count,
            "cached_tokens": cached,
            "caveats": [ONE_TOKEN_LATE] if ends_with_two_at_once(times_ms) else [],
        }


if __name__ == "__main__":
    serve(LiteRt)
