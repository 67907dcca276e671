"""Which execution provider runs each node of an ONNX model."""

import json
import subprocess
import sys
import tempfile
from collections import Counter
from pathlib import Path

from worker import Message

CPU = "CPUExecutionProvider"


def nodes_by_provider(worker_script: str, setup: Message) -> Counter[str]:
    """Counts the nodes of each provider in one profiled step.

    The step runs in a process of its own, so that it adds nothing to the worker's memory peak.
    """
    with tempfile.TemporaryDirectory() as folder:
        command = [sys.executable, worker_script, json.dumps(setup), f"{folder}/profile"]
        subprocess.run(command, stdin=subprocess.DEVNULL, check=True)
        events = [
            event for file in Path(folder).iterdir() for event in json.loads(file.read_text())
        ]
    nodes = {event["name"]: event.get("args", {}).get("provider") for event in events}
    return Counter(provider for provider in nodes.values() if provider)


def offloaded_share(nodes: Counter[str]) -> float:
    return 1 - nodes[CPU] / nodes.total()
