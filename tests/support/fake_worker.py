"""A worker that waits out made-up times, and which misbehaves on request.

Arguments are NAME=VALUE settings. A fault applies to the prompt length `on`, or to all.
"""

import base64
import json
import os
import resource
import signal
import subprocess
import sys
import time

settings = dict(argument.split("=", 1) for argument in sys.argv[1:])
seen_lengths = set()
runs = 0
# `later_fault` is that of every worker but the first.
if "later_fault" in settings and os.path.exists(settings["log"]):
    settings["fault"] = settings["later_fault"]


def note(event):
    if "log" in settings:
        with open(settings["log"], "a") as log:
            print(os.getpid(), event, file=log)


def load(request):
    if "child" in settings:
        note(f"child {subprocess.Popen(['sleep', '300']).pid}")
    # Memory follows the thread count, so that one command can give two sizes.
    bytearray(b"x") * (int(settings.get("mib_per_thread", 0)) * (request["threads"] or 1) << 20)
    settings["threads"] = request["threads"]
    device = settings.get("device", request["device"])
    warnings = [f"LC_NUMERIC={os.environ.get('LC_NUMERIC')} LC_ALL={os.environ.get('LC_ALL')}"]
    loaded = {"device": device, "load_ms": 3000, "warnings": warnings, "from_the_future": 1}
    loaded["kernels"] = settings.get("kernels")
    if settings.get("can") == "options":
        loaded["engine_options"] = request.get("engine_options", {})
    loaded |= json.loads(settings.get("loaded", "{}"))
    return loaded | {"emulated": settings.get("emulated") == device}


def run(request):
    global runs
    runs += 1
    length, count = len(request["ids"]), request["count"]
    note(f"run {length} {settings['threads']}")
    due = int(settings.get("on", length)) == length and runs > int(settings.get("after", 0))
    fault = settings.get("fault") if due else None
    if fault == "kill":
        print("last words in /home/somebody/engine.py", file=sys.stderr, flush=True)
        os.kill(os.getpid(), signal.SIGKILL)
    if fault == "hang":
        note("hanging")
        time.sleep(300)
    if fault == "rubbish":
        print("loading 12,5% \x1b[31m", flush=True)
    if fault == "nan":
        return {"error": "a logit is not finite"}
    if fault == "quote":
        return {"error": f"cannot parse {request['text']}"}
    count = {"none": 0, "short": 7}.get(fault, count)
    first_ms = 1 if length in seen_lengths else 6
    seen_lengths.add(length)
    gap_ms = float(settings.get("gap_ms", 0.5)) * (1 + float(settings.get("slowing", 0))) ** runs
    gap_ms /= settings["threads"] if "parallel" in settings else 1
    if "slow_after" in settings:
        time.sleep(0.05)
        gap_ms *= 1 + (runs > int(settings["slow_after"]))
    times = [first_ms + gap_ms * token for token in range(count)]
    time.sleep((float(settings.get("reset_ms", 0)) + max(times, default=0)) / 1000)
    return {
        "ids": [int(settings.get("first_id", 300)) + token for token in range(count)],
        "token_ms": [ms / float(settings.get("unit", 1)) for ms in times],
        "cached_tokens": 3 if fault == "cache" else 0,
    }


def hold(request):
    """Keeps nothing."""
    return {}


def sense(request):
    if "kept_mb_per_token" in settings:
        kept_mb = int(settings["kept_mb_per_token"]) * max(seen_lengths, default=0)
        return {"peak_memory_bytes": kept_mb * 10**6}
    if "resident_mb" in settings:
        counters = {"peak_memory_bytes": "resident_mb", "peak_footprint_bytes": "footprint_mb"}
        counters["gpu_memory_bytes"] = "gpu_mb"
        return {key: int(settings[mb]) * 10**6 for key, mb in counters.items() if mb in settings}
    if sys.platform == "darwin":
        return {"peak_memory_bytes": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss}
    with open("/proc/self/status") as status:
        return {"peak_memory_bytes": 1024 * int(status.read().split("VmHWM:")[1].split()[0])}


def profile(request: dict[str, object]) -> dict[str, object]:
    phase = [{"name": "products", "ms": 5}]
    return {"prefill": phase, "decode": phase}


def score(request: dict[str, int]) -> dict[str, list[str]]:
    """Finds every token of a tiny model equally likely."""
    return {"logits": [base64.b64encode(bytes(4 * 1003)).decode()] * request["rows"]}


def hello(request):
    tool = {"version": "1", "debug_build": True} if "debug" in settings else None
    capabilities = ["sense", *settings.get("can", "").split()]
    return {"protocol": 1, "capabilities": capabilities, "tool": tool}


for line in sys.stdin:
    request = json.loads(line)
    print("chatter", file=sys.stderr)
    print(json.dumps(globals()[request["op"]](request)), flush=True)
