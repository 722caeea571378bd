"""Answers each request with its own name, and /slow only after some seconds. It runs on Python 3.9."""

import sys
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

ADDRESS, NAME, SLOW_SECONDS = sys.argv[1], sys.argv[2].encode(), float(sys.argv[3])


class Handler(BaseHTTPRequestHandler):
    def do_GET(self) -> None:
        time.sleep(SLOW_SECONDS if self.path == "/slow" else 0)
        self.send_response_only(200)
        self.send_header("Content-Length", str(len(NAME)))
        self.end_headers()
        self.wfile.write(NAME)


class Server(ThreadingHTTPServer):
    request_queue_size = 128


host, port = ADDRESS.split(":")
Server((host, int(port)), Handler).serve_forever()
