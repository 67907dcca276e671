"""Relays a CPU worker that claims to be a GPU: faulty_gpu.py BENCH none|overflow|scrambled"""

import base64
import json
import struct
import subprocess
import sys

bench, fault = sys.argv[1:]
worker = subprocess.Popen([bench, "worker"], stdin=subprocess.PIPE, stdout=subprocess.PIPE)


def damaged(row):
    data = base64.b64decode(row)
    if fault == "overflow":
        data = struct.pack("<f", float("inf")) + data[4:]
    if fault == "scrambled":
        data = data[4:] + data[:4]
    return base64.b64encode(data).decode()


for line in sys.stdin:
    request = json.loads(line)
    worker.stdin.write(json.dumps(request | {"device": "cpu"}).encode() + b"\n")
    worker.stdin.flush()
    reply = json.loads(worker.stdout.readline())
    if request["op"] == "load":
        reply["device"] = request["device"]
    if "logits" in reply:
        reply["logits"] = [damaged(row) for row in reply["logits"]]
    print(json.dumps(reply), flush=True)
