"""Looks for a worker that decodes slowly for its whole life, among many fresh ones. Linux only.

    python3 benches/fresh_workers.py [--workers 300] [--log FILE]

A worker that is slow at first takes turns with an earlier one that was not, which tells a slow
worker from a slow moment of the machine. Run nothing else meanwhile.
"""

import argparse
import json
import re
import statistics
import subprocess
from dataclasses import asdict, dataclass
from pathlib import Path

from versus_llama_cpp import alternate, file_of
from versus_runtimes import ask

TOKENS = 8
# A step that takes this many times the usual is looked into.
SUSPECT = 1.2
RETRIAL_PAIRS = 3


@dataclass
class Life:
    step_ms: float
    huge_page_share: float
    cores: list[int]
    # The threads' waits for a core, over the run's time. Two threads on one core make it 1.
    waiting_share: float
    # For a suspect, its step's time over the earlier worker's, in turns.
    retrial_ratio: float | None = None


class Worker:
    def __init__(self, bench: str, model: str, threads: int) -> None:
        pipe = subprocess.PIPE
        self.process = subprocess.Popen([bench, "worker"], stdin=pipe, stdout=pipe, text=True)
        setup = {"model": model, "engine": "builtin", "device": "cpu", "context": 2048}
        ask(self.process, op="load", threads=threads, **setup)

    def step_ms(self) -> float:
        times = ask(self.process, op="run", ids=[5], count=TOKENS)["token_ms"]
        return float(statistics.median(b - a for a, b in zip(times, times[1:], strict=False)))

    def threads(self) -> list[tuple[int, float]]:
        """Where each last ran, and for how many ms it has been ready to run but had no core."""
        found = []
        for task in sorted(Path(f"/proc/{self.process.pid}/task").iterdir()):
            core = int((task / "stat").read_text().rsplit(")", 1)[1].split()[36])
            found.append((core, int((task / "schedstat").read_text().split()[1]) / 1e6))
        return found

    def observe(self) -> Life:
        before, step_ms, after = self.threads(), self.step_ms(), self.threads()
        waited_ms = sum(ms for _, ms in after) - sum(ms for _, ms in before)
        memory = Path(f"/proc/{self.process.pid}/smaps_rollup").read_text()
        sizes = {name: int(size) for name, size in re.findall(r"(\w+): +(\d+) kB", memory)}
        huge_page_share = sizes["AnonHugePages"] / sizes["Anonymous"]
        cores = [core for core, _ in after]
        return Life(step_ms, huge_page_share, cores, waited_ms / (TOKENS * step_ms))

    def close(self) -> None:
        self.process.communicate()


def observe_many(options: argparse.Namespace, model: str) -> list[Life]:
    earlier = Worker(options.bench, model, options.threads)
    lives = [earlier.observe()]
    while len(lives) < options.workers:
        worker = Worker(options.bench, model, options.threads)
        life = worker.observe()
        if life.step_ms > SUSPECT * statistics.median(each.step_ms for each in lives):
            pairs = alternate(RETRIAL_PAIRS, worker.step_ms, earlier.step_ms)
            life.retrial_ratio = statistics.median(own / other for own, other in pairs)
        else:
            earlier, worker = worker, earlier
        worker.close()
        lives.append(life)
    earlier.close()
    return lives


def summarize(lives: list[Life]) -> None:
    steps = [life.step_ms for life in lives]
    cuts = statistics.quantiles(steps, n=20)
    print(f"{len(lives)} workers, ms a token: median {cuts[9]:.1f}", end=", ")
    print(f"p5 {cuts[0]:.1f}, p95 {cuts[18]:.1f}, slowest {max(steps):.1f}")
    print(f"least share of memory on huge pages: {min(x.huge_page_share for x in lives):.0%}")
    print(f"waited for a core for over half the run: {sum(x.waiting_share > 0.5 for x in lives)}")
    suspects = [life for life in lives if life.retrial_ratio]
    slow = [life for life in suspects if (life.retrial_ratio or 0) > SUSPECT]
    print(f"slow at first: {len(suspects)}, and still slow in turns: {len(slow)}")
    for life in slow:
        print(life)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--bench", default="target/release/bench")
    parser.add_argument("--model", default="lfm2.5-4bit")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--workers", type=int, default=300)
    parser.add_argument("--log", type=Path, help="takes a line of JSON for each worker")
    options = parser.parse_args()
    if options.workers < 2:
        parser.error("a spread needs two workers or more")
    lives = observe_many(options, file_of(options.bench, options.model))
    summarize(lives)
    if options.log:
        options.log.write_text("".join(json.dumps(asdict(life)) + "\n" for life in lives))


if __name__ == "__main__":
    main()
