"""Serves a repo over HTTP on loopback, to those with the right password."""

import base64
import contextlib
import os
import subprocess
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from types import SimpleNamespace


@contextlib.contextmanager
def serve(repo, login, on_request):
    seen = []

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            seen.append(on_request())
            if self.headers["Authorization"] != "Basic " + base64.b64encode(login.encode()).decode():
                self.send_error(401)
                return
            path, _, query = self.path.partition("?")
            env = {
                "GIT_PROJECT_ROOT": str(repo.path.parent),
                "GIT_HTTP_EXPORT_ALL": "1",
                "PATH_INFO": path,
                "QUERY_STRING": query,
                "REQUEST_METHOD": self.command,
                "CONTENT_TYPE": self.headers["Content-Type"] or "",
            }
            body = self.rfile.read(int(self.headers["Content-Length"] or 0))
            answer = subprocess.run(
                ["git", "http-backend"], input=body, env=os.environ | env, capture_output=True
            )
            self.wfile.write(b"HTTP/1.0 200 OK\r\n" + answer.stdout)

        do_POST = do_GET

        def log_message(self, *_):
            pass

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield SimpleNamespace(
                seen=seen, url=lambda user: f"http://{user}127.0.0.1:{server.server_port}/{repo.path.name}"
            )
        finally:
            server.shutdown()
