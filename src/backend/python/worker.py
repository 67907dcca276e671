"""The worker's side of the protocol, for engines in Python. See docs/worker-protocol.md."""

import base64
import gc
import itertools
import json
import os
import resource
import sys
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

Message = dict[str, Any]

NOT_FINITE = "the model produced a logit that is not finite, so its timing would mean nothing"
CAPABILITY_OF = {"step": "step", "score": "score", "hold": "reuse"}


def since_ms(start_ns: int) -> float:
    return (time.perf_counter_ns() - start_ns) / 1e6


def check_ids(ids: list[int], vocabulary: int) -> list[int]:
    # These runtimes would silently read beyond their embeddings.
    if not ids or not all(0 <= id < vocabulary for id in ids):
        raise ValueError(f"the prompt needs ids, each below the model's {vocabulary}")
    return ids


class Engine(ABC):
    """A loaded model. Its constructor takes the `load` request, and sets `description`.

    That request gains `is_cold`, which is true if the harness is timing this start.
    """

    capabilities: tuple[str, ...] = ()
    description: Message
    # The model's folder, or the folder that holds its file.
    folder: Path

    @abstractmethod
    def run(self, request: Message) -> Message: ...

    def gpu_memory_bytes(self) -> int | None:
        return None

    def check_after_cold_start(self) -> None:
        """Makes the checks that `load` put off because they would have warmed a cold start."""
        return None


class SteppedEngine(Engine):
    """An engine that takes ids and gives the next id, so that the timed loop can be ours."""

    capabilities: tuple[str, ...] = ("step", "score", "visible", "schema")
    vocabulary: int
    constrainer: Any = None
    pending: list[int]

    @abstractmethod
    def reset(self, mask: list[int]) -> None: ...

    @abstractmethod
    def pick_after(self, ids: list[int]) -> int:
        """Appends the ids, and returns the greedy next id once the device is done."""

    @abstractmethod
    def logits_after(self, ids: list[int]) -> bytes:
        """Appends the ids, and gives the next logits as little-endian f32."""

    @abstractmethod
    def check_finite(self) -> None:
        """Raises if the logits of the last pick were not finite. It is called off the clock."""

    @abstractmethod
    def detokenizer(self) -> Callable[[int], str]:
        """A new function from each id of a reply to the text that it shows."""

    def picks_after(self, ids: list[int], count: int) -> Iterator[int]:
        """Appends the ids, and yields `count` greedy picks. All but the last are appended too."""
        for _ in range(count):
            ids = [self.pick_after(ids)]
            yield ids[0]

    def prepare(self, request: Message, mask: list[int]) -> int:
        """Sets the state for a run, and returns how many of the prompt's ids are cached."""
        self.reset(mask)
        return 0

    def known_ids(self, ids: list[int]) -> list[int]:
        return [id for id in ids if id < self.vocabulary]

    def run(self, request: Message) -> Message:
        ids, mask = check_ids(request["ids"], self.vocabulary), request.get("mask", [])
        is_visible = request.get("visible")
        if "schema" in request and self.constrainer is None:
            from constraint import Constrainer

            self.constrainer = Constrainer(self.folder, self.known_ids(mask))
        cached = self.prepare(request, [] if is_visible else self.known_ids(mask))
        if "schema" in request:
            picks = self.constrainer.picks(self.logits_after, ids[cached:], request)
            answer = self.reply(picks, request["count"], set(mask))
        elif is_visible:
            picks = self.picks_after(ids[cached:], request["count"])
            answer = self.reply(picks, request["count"], set(mask))
            self.check_finite()
        else:
            self.pending = ids[cached:]
            answer = self.step(request)
        return answer | {"prompt_tokens": len(ids), "cached_tokens": cached}

    def step(self, request: Message) -> Message:
        taken, ids, times = len(self.pending), [], []
        start = time.perf_counter_ns()
        for id in self.picks_after(self.pending, request["count"]):
            times.append(since_ms(start))
            ids.append(id)
        self.pending = ids[-1:]
        self.check_finite()
        return {"ids": ids, "token_ms": times, "prompt_tokens": taken, "cached_tokens": 0}

    def reply(self, picks: Iterator[int], ceiling: int, ends: set[int]) -> Message:
        show, ended_ms = self.detokenizer(), None
        ids, pieces, times = [], [], []
        start = time.perf_counter_ns()
        for id in itertools.islice(picks, ceiling):
            if id in ends:
                ended_ms = since_ms(start)
                break
            pieces.append(show(id))
            times.append(since_ms(start))
            ids.append(id)
        return {"ids": ids, "token_ms": times, "pieces": pieces, "ended_ms": ended_ms}

    def score(self, request: Message) -> Message:
        ids = check_ids(request["ids"], self.vocabulary)
        if not request.get("append"):
            self.reset([])
        first = len(ids) - request["rows"] + 1
        feeds = [ids[:first], *([id] for id in ids[first:])]
        return {"logits": [base64.b64encode(self.logits_after(feed)).decode() for feed in feeds]}


class CacheKeepingEngine(SteppedEngine):
    """An engine that can also continue from ids that were put in its cache off the clock."""

    capabilities: tuple[str, ...] = (*SteppedEngine.capabilities, "reuse")
    # The last `hold` request. `kept` is how many of its ids survived the rewind.
    last_hold: Message | None = None
    kept = 0
    # Whether nothing has been appended since that request.
    is_holding = False

    @abstractmethod
    def fill(self, ids: list[int]) -> None:
        """Appends the ids, and waits for the device."""

    @abstractmethod
    def rewind(self, kept: int) -> bool:
        """Rewinds the state to its first `kept` ids. Returns False if the runtime cannot."""

    @abstractmethod
    def save(self) -> None:
        """Keeps what `restore` will need to come back to this state."""

    @abstractmethod
    def restore(self, kept: int) -> bool:
        """Comes back to the saved state, which had `kept` ids. False if the runtime cannot."""

    def hold(self, request: Message) -> Message:
        ids, shared = check_ids(request["ids"], self.vocabulary), request["shared"]
        if not 1 <= shared <= len(ids):
            raise ValueError("`shared` must be from 1 to the number of ids")
        hold = {"ids": ids, "shared": shared, "mask": self.known_ids(request.get("mask", []))}
        is_same, self.last_hold, self.is_holding = hold == self.last_hold, None, False
        if not is_same or (self.kept and not self.restore(self.kept)):
            self.reset(hold["mask"])
            self.fill(ids)
            self.kept = shared if shared == len(ids) or self.rewind(shared) else 0
            if self.kept:
                self.save()
        self.last_hold, self.is_holding = hold, True
        return {}

    def prepare(self, request: Message, mask: list[int]) -> int:
        hold, was_holding, self.is_holding = self.last_hold, self.is_holding, False
        if hold and not self.kept:
            # `last_hold` is kept: knowing that the rewind fails spares the next `hold` a prefill.
            return super().prepare(request, mask)
        if hold and was_holding and request.get("reuse") and hold["mask"] == mask:
            ids = request["ids"]
            if len(ids) > self.kept and ids[: self.kept] == hold["ids"][: self.kept]:
                return self.kept
        self.last_hold = None
        return super().prepare(request, mask)

    def step(self, request: Message) -> Message:
        if self.is_holding:
            raise ValueError("there is no run to continue; send `run` first")
        return super().step(request)

    def score(self, request: Message) -> Message:
        self.last_hold, self.is_holding = None, False
        return super().score(request)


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
    is_cold = False

    def answer(request: Message) -> Message:
        nonlocal engine, is_cold
        op = request["op"]
        if op == "hello":
            is_cold = bool(request.get("brief"))
            return {"protocol": 1, "capabilities": ["sense"]}
        if op == "sense":
            peak = peak_memory_bytes(request.get("reset_peak", False))
            if engine and is_cold:
                is_cold = False
                engine.check_after_cold_start()
            return {
                "peak_memory_bytes": peak,
                "gpu_memory_bytes": engine and engine.gpu_memory_bytes(),
            }
        if op == "load":
            engine = load(request | {"is_cold": is_cold})
            model = Path(request["model"])
            engine.folder = model if model.is_dir() else model.parent
            return {"capabilities": ["sense", *engine.capabilities], **engine.description}
        if engine is None:
            raise ValueError("no model is loaded; send `load` first")
        if op != "run" and CAPABILITY_OF.get(op) not in engine.capabilities:
            raise ValueError(f"this worker does not know `{op}`")
        # A garbage collection would count in some token's time.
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
