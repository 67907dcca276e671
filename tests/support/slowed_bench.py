"""Acts as a bench whose every token takes longer: slowed_bench.py BENCH FACTOR worker

It relays a real worker, noise and all. It stretches each time by FACTOR, and waits out the rest.
"""

import json
import subprocess
import sys
import time

bench, factor = sys.argv[1], float(sys.argv[2])
worker = subprocess.Popen([bench, "worker"], stdin=subprocess.PIPE, stdout=subprocess.PIPE)
for request in sys.stdin.buffer:
    worker.stdin.write(request)
    worker.stdin.flush()
    reply = json.loads(worker.stdout.readline())
    if "token_ms" in reply:
        time.sleep(max(0, factor - 1) * reply["token_ms"][-1] / 1e3)
        reply["token_ms"] = [factor * time_ms for time_ms in reply["token_ms"]]
    print(json.dumps(reply), flush=True)
