"""The worker's side of the protocol, for engines in Python. See docs/worker-protocol.md."""

import base64
import gc
import json
import os
import resource
import sys
import time
from abc import ABC, abstractmethod
from collections.abc import Callable
from pathlib import Path
from typing import Any

Message = dict[str, Any]

NOT_FINITE = "the model produced a logit that is not finite, so its timing would mean nothing"


def since_ms(start_ns: int) -> float:
    return (time.perf_counter_ns() - start_ns) / 1e6


class Engine(ABC):
    """A loaded model. Its constructor takes the `load` request, and sets `description`."""

    capabilities: tuple[str, ...] = ()
    description: Message

    @abstractmethod
    def run(self, request: Message) -> Message: ...

    def gpu_memory_bytes(self) -> int | None:
        return None


class SteppedEngine(Engine):
    """One that takes ids and gives the next, so that the timed loop can be ours."""

    capabilities = ("step", "score", "visible")
    vocabulary: int
    pending: list[int]

    @abstractmethod
    def reset(self, mask: list[int]) -> None: ...

    @abstractmethod
    def pick_after(self, ids: list[int]) -> int:
        """Appends the ids, and gives the greedy next one once the device is done."""

    @abstractmethod
    def logits_after(self, ids: list[int]) -> bytes:
        """Appends the ids, and gives the next logits as little-endian f32."""

    @abstractmethod
    def check_finite(self) -> None:
        """Raises if the logits of the last pick were not finite. It is called off the clock."""

    @abstractmethod
    def detokenizer(self) -> Callable[[int], str]:
        """A new function from each id of a reply to the text that it shows."""

    def check_ids(self, ids: list[int]) -> list[int]:
        # These runtimes would read beyond their embeddings without a word.
        if not ids or not all(0 <= id < self.vocabulary for id in ids):
            raise ValueError(f"the prompt needs ids, each below the model's {self.vocabulary}")
        return ids

    def run(self, request: Message) -> Message:
        ids, mask = self.check_ids(request["ids"]), request.get("mask", [])
        if request.get("visible"):
            self.reset([])
            return self.reply(ids, request["count"], set(mask))
        self.reset([id for id in mask if id < self.vocabulary])
        self.pending = ids
        return self.step(request)

    def step(self, request: Message) -> Message:
        taken, ids, times = len(self.pending), [], []
        start = time.perf_counter_ns()
        for _ in range(request["count"]):
            self.pending = [self.pick_after(self.pending)]
            times.append(since_ms(start))
            ids += self.pending
        self.check_finite()
        return {"ids": ids, "token_ms": times, "prompt_tokens": taken, "cached_tokens": 0}

    def reply(self, prompt: list[int], ceiling: int, ends: set[int]) -> Message:
        show, ended_ms = self.detokenizer(), None
        ids: list[int] = []
        pieces, times = [], []
        start = time.perf_counter_ns()
        while len(ids) < ceiling:
            id = self.pick_after(ids[-1:] or prompt)
            if id in ends:
                ended_ms = since_ms(start)
                break
            pieces.append(show(id))
            times.append(since_ms(start))
            ids.append(id)
        self.check_finite()
        return {"ids": ids, "token_ms": times, "pieces": pieces, "ended_ms": ended_ms}

    def score(self, request: Message) -> Message:
        ids = self.check_ids(request["ids"])
        if not request.get("append"):
            self.reset([])
        first = len(ids) - request["rows"] + 1
        feeds = [ids[:first], *([id] for id in ids[first:])]
        return {"logits": [base64.b64encode(self.logits_after(feed)).decode() for feed in feeds]}


def peak_memory_bytes(reset: bool) -> int:
    status = Path("/proc/self/status")
    if not status.exists():
        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    # On Linux, getrusage would include the peak of the process that started this one.
    peak_kib = int(status.read_text().split("VmHWM:")[1].split()[0])
    if reset and os.access("/proc/self/clear_refs", os.W_OK):
        Path("/proc/self/clear_refs").write_text("5")
    return 1024 * peak_kib


def serve(load: Callable[[Message], Engine]) -> None:
    replies = os.fdopen(os.dup(1), "w")
    # From here on, whatever a library prints goes to stderr.
    os.dup2(2, 1)
    engine: Engine | None = None

    def answer(request: Message) -> Message:
        nonlocal engine
        op = request["op"]
        if op == "hello":
            return {"protocol": 1, "capabilities": ["sense"]}
        if op == "sense":
            peak = peak_memory_bytes(request.get("reset_peak", False))
            return {
                "peak_memory_bytes": peak,
                "gpu_memory_bytes": engine and engine.gpu_memory_bytes(),
            }
        if op == "load":
            engine = load(request)
            return {"capabilities": ["sense", *engine.capabilities], **engine.description}
        if engine is None:
            raise ValueError("no model is loaded; send `load` first")
        if op != "run" and op not in {"step", "score"}.intersection(engine.capabilities):
            raise ValueError(f"this worker does not know `{op}`")
        # A collection would land in some token's time.
        gc.disable()
        try:
            return dict(getattr(engine, op)(request))
        finally:
            gc.enable()

    for line in sys.stdin:
        try:
            reply = answer(json.loads(line))
        except ImportError as error:
            reply = {"error": f"{error}; run `bench setup` for this engine, or check --python"}
        except Exception as error:
            reply = {"error": f"{type(error).__name__}: {error}"}
        print(json.dumps(reply), file=replies, flush=True)
