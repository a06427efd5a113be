"""A receiver on loopback that checks signatures with the specification's own library."""

import base64
import json
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from standardwebhooks import Webhook

SECRET = "whsec_" + base64.b64encode(b"invented for these tests").decode()


@contextmanager
def start_receiver(get_status=lambda alert: 204, *, is_signed=True):
    """`server.get_status` gives each alert's status. An attempt is (path, headers, alert)."""

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = self.rfile.read(int(self.headers["Content-Length"]))
            alert = Webhook(SECRET).verify(body, dict(self.headers)) if is_signed else json.loads(body)
            server.attempts.append((self.path, self.headers, alert))
            if (status := server.get_status(alert)) == 204:
                server.accepted.append(alert)
            self.send_response(status)
            self.send_header("Location", "/elsewhere")
            self.end_headers()

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.get_status, server.attempts, server.accepted = get_status, [], []
        server.url = f"http://127.0.0.1:{server.server_port}/secret-path"
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        try:
            yield server
        finally:
            server.shutdown()
