"""A small HTTP server on loopback that answers as a test tells it, and records each request."""

import json
import socket
import threading
import time
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from email.utils import formatdate
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import ClassVar
from urllib.parse import parse_qsl


@dataclass
class Request:
    path: str
    query: dict
    headers: object
    form: dict
    target: str  # as it was sent
    at: float
    method: str
    body: str

    def number(self, name, default=0):
        return int(self.query.get(name, default))


@dataclass
class Reply:
    body: object = b""  # bytes go as they are, and anything else as JSON
    status: int = 200
    headers: dict = field(default_factory=dict)


class Server(ThreadingHTTPServer):
    daemon_threads = True
    request_queue_size = 128
    _ports_used: ClassVar[set] = set()

    def __init__(self, answer):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.answer = answer  # Request -> Reply, a body, or None to hang up
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.requests = []
        self.most_at_once = self.at_once = 0
        self.lock = threading.Lock()

    def server_bind(self):
        """No port comes twice: tokens and rate budgets are kept by address, and outlive a test."""
        super().server_bind()
        while self.server_port in self._ports_used:
            with self.socket:  # held meanwhile, so that the system picks another
                self.socket, self.server_address = socket.socket(), ("127.0.0.1", 0)
                super().server_bind()
        self._ports_used.add(self.server_port)

    def most_within(self, seconds):
        """Of all sliding windows, the fullest."""
        times = sorted(request.at for request in self.requests)
        start = most = 0
        for end, moment in enumerate(times):
            while moment - times[start] >= seconds:
                start += 1
            most = max(most, end - start + 1)
        return most

    def sent(self, name):
        return [request.query.get(name) for request in self.requests]


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_GET(self):
        server = self.server
        path, _, query = self.path.partition("?")
        body = self.rfile.read(int(self.headers.get("Content-Length", 0))).decode()
        query, form = dict(parse_qsl(query)), dict(parse_qsl(body))
        now = time.monotonic()
        request = Request(path, query, self.headers, form, self.path, now, self.command, body)
        with server.lock:
            server.requests.append(request)
            server.at_once += 1
            server.most_at_once = max(server.most_at_once, server.at_once)
        try:
            reply = server.answer(request)
        finally:
            with server.lock:
                server.at_once -= 1
        if reply is None:
            self.close_connection = True
        else:
            self._send(reply if isinstance(reply, Reply) else Reply(reply))

    do_POST = do_GET

    def _send(self, reply):
        body = reply.body if isinstance(reply.body, bytes) else json.dumps(reply.body).encode()
        usual = {"Content-Type": "application/json", "Date": formatdate(usegmt=True)}
        self.send_response_only(reply.status)
        for name, value in {**usual, "Content-Length": len(body), **reply.headers}.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body)

    def handle(self):
        with suppress(ConnectionError):  # the client gave up, or was killed
            super().handle()


@contextmanager
def serving(answer=None):
    with Server(answer) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()


def by_offset(rows, request, *, cap=1000, total=True):
    """The usual page."""
    start = request.number("offset")
    page = {"items": rows[start : start + min(request.number("limit", cap), cap)]}
    return page | {"total": len(rows)} if total else page
