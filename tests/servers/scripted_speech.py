"""A loopback server that plays an OpenAI-compatible transcription endpoint."""

import json
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, HTTPServer


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = self.rfile.read(int(self.headers["Content-Length"]))
        self.server.seen.append((self.path, self.headers["Content-Type"], body))
        self.send_response(self.server.status)
        self.end_headers()
        self.wfile.write(json.dumps({"text": self.server.text}).encode())

    def log_message(self, *_):
        pass


@contextmanager
def scripted_speech(text):
    """It hears `text` in every recording. `seen` holds each request's path, content type and body."""
    with HTTPServer(("127.0.0.1", 0), _Handler) as server:
        server.seen, server.status, server.text = [], 200, text
        server.url = f"http://127.0.0.1:{server.server_port}/v1"
        threading.Thread(target=server.serve_forever, args=(0.002,), daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()
