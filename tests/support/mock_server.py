"""An OpenAI-compatible server on loopback, which misbehaves on request. It prints its port.

A word is a token. Like Ollama, it keeps the last prompt and skips whatever start is the same.
"""

import json
import os
import sys
import time
from http.server import BaseHTTPRequestHandler
from socketserver import TCPServer

fault = sys.argv[1]
previous = []


class Handler(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def refuse(self, status, message):
        self.send_response(status)
        self.end_headers()
        self.wfile.write(json.dumps({"error": {"message": message}}).encode())

    def event(self, **fields):
        self.wfile.write(f"data:{json.dumps(fields)}\r\n\r\n".encode())

    def do_POST(self):
        global previous
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        if fault == "keyed" and self.headers["Authorization"] != "Bearer right":
            return self.refuse(401, f"no such key: {self.headers['Authorization']}")
        if fault == "strict" and "ignore_eos" in request:
            return self.refuse(400, "unknown field")
        words = ["<user>", *request["messages"][0]["content"].split(), "<assistant>"]
        words = words[:100] if fault == "cuts" else words
        cached = len(os.path.commonprefix([words, previous]))
        cached = len(words) - 1 if fault == "caches" else cached
        previous, count = words, request["max_tokens"]
        count = min(count, 7) if fault == "stops" else count

        self.send_response(200)
        self.end_headers()
        self.wfile.write(b":\r\n\r\n")
        self.event(choices=[{"delta": {"role": "assistant", "content": None}}])
        time.sleep((len(words) - cached) / 1e3 * (count > 1))
        chunk = 4 if fault == "chunks" else 1
        for token in range(0, count, chunk):
            if fault == "breaks" and token == 3:
                return self.event(error={"message": "out of memory"})
            self.event(choices=[{"delta": {"content": " é" * chunk}}])
            time.sleep(0.002 * chunk)
        self.event(choices=[{"delta": {}, "finish_reason": "stop" if count == 7 else "length"}])
        usage = {"prompt_tokens": len(words), "completion_tokens": count}
        if fault != "no_usage":
            details = {"prompt_tokens_details": {"cached_tokens": cached}}
            self.event(choices=[], usage=usage | details)
        self.wfile.write(b"data: [DONE]\r\n\r\n")


# HTTPServer would look up this host's name, which can take half a minute on macOS.
server = TCPServer(("127.0.0.1", 0), Handler)
print(server.server_address[1], flush=True)
server.serve_forever()
