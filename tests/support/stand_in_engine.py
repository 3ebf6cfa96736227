"""Takes llama-server's place, and counts aloud. `--stand-in hang|crash` and `--pace SECONDS` are its own."""

import argparse
import json
import os
import sys
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

parser = argparse.ArgumentParser(allow_abbrev=False)
parser.add_argument("--port", type=int)
parser.add_argument("--alias")
parser.add_argument("--stand-in")
parser.add_argument("--pace", type=float, default=0)
flags = parser.parse_known_args()[0]


class Answers(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def answer(self, status, body):
        data = json.dumps(body).encode()
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(data)))
        self.end_headers()
        self.wfile.write(data)

    def event(self, text):
        data = f"data: {text}\n\n".encode()
        self.wfile.write(b"%x\r\n%s\r\n" % (len(data), data))

    def do_GET(self):
        self.answer(503 if flags.stand_in == "hang" else 200, {})

    def do_POST(self):
        asked = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        if self.headers["Authorization"] != f"Bearer {os.environ['LLAMA_API_KEY']}":
            self.answer(401, {"error": {"message": "Invalid API Key"}})
            return
        count = min(asked.get("max_completion_tokens") or asked.get("max_tokens") or 5, 50)
        words = [f"{number} " for number in range(count)]
        head = {"id": os.environ["MOORAGE_WORKLOAD"], "created": 0, "model": flags.alias}
        usage = {"prompt_tokens": 3, "completion_tokens": count, "total_tokens": 3 + count}
        if not asked.get("stream"):
            message = {"role": "assistant", "content": "".join(words)}
            choices = [{"index": 0, "message": message, "finish_reason": "stop"}]
            self.answer(200, head | {"object": "chat.completion", "choices": choices, "usage": usage})
            return
        self.send_response(200)
        self.send_header("Content-Type", "text/event-stream")
        self.send_header("Transfer-Encoding", "chunked")
        self.end_headers()
        head["object"] = "chat.completion.chunk"
        for delta, finish in [*(({"content": word}, None) for word in words), ({}, "stop")]:
            time.sleep(flags.pace)
            self.event(
                json.dumps(head | {"choices": [{"index": 0, "delta": delta, "finish_reason": finish}]})
            )
        self.event(json.dumps(head | {"choices": [], "usage": usage}))
        self.event("[DONE]")
        self.wfile.write(b"0\r\n\r\n")

    def log_message(self, *_):
        pass


if flags.stand_in == "crash":
    sys.exit("no room in /secret/place")
ThreadingHTTPServer(("127.0.0.1", flags.port), Answers).serve_forever()
