"""A loopback stand-in for Entra's token service, an identity endpoint and an empty Blob store."""

import json
import threading
from contextlib import contextmanager
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlsplit

TOKEN = "token-from-the-stand-in"
CLIENT_SECRET = "right~client~secret"


@dataclass
class StandIn:
    url: str = ""
    sign_ins: list = field(default_factory=list)  # path and fields
    requests: list = field(default_factory=list)  # path and Authorization header
    fails_with: int | None = None


@contextmanager
def stand_in():
    seen = StandIn()

    class Handler(BaseHTTPRequestHandler):
        def answer(self):
            url = urlsplit(self.path)
            body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            if url.path.endswith("/token"):
                fields = dict(parse_qsl(body.decode() or url.query))
                seen.sign_ins.append((url.path, fields))
                if fields.get("client_secret", CLIENT_SECRET) != CLIENT_SECRET:
                    return self.send(401, json.dumps({"error": "invalid_client"}))
                granted = {"token_type": "Bearer", "access_token": TOKEN}
                if self.command == "POST":
                    return self.send(200, json.dumps(granted | {"expires_in": 3600}))
                return self.send(200, json.dumps(granted | {"expires_on": "4000000000"}))
            seen.requests.append((url.path, self.headers.get("Authorization")))
            if seen.fails_with:
                return self.send(seen.fails_with, "")
            if "comp=list" in url.query:
                return self.send(200, "<EnumerationResults><Blobs/></EnumerationResults>")
            return self.send(201 if self.command == "PUT" else 404, "")

        do_GET = do_HEAD = do_PUT = do_POST = do_DELETE = answer

        def send(self, status, text):
            self.send_response(status)
            self.send_header("Content-Length", str(len(text)))
            self.send_header("ETag", '"1"')
            self.end_headers()
            self.wfile.write(text.encode())

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        seen.url = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield seen
        finally:
            server.shutdown()
