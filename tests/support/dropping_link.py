"""`dropping_link.py REQUEST COMMAND...` stands in for ssh, and drops once, at that request."""

import subprocess
import sys
from pathlib import Path

request, command = sys.argv[1], " ".join(sys.argv[2:])
worker = subprocess.Popen(f"exec {command}", shell=True, stdin=subprocess.PIPE)
for line in sys.stdin.buffer:
    if f'"op":"{request}"'.encode() in line and not Path("dropped").exists():
        Path("dropped").touch()
        worker.kill()
        sys.exit(255)
    worker.stdin.write(line)
    worker.stdin.flush()
