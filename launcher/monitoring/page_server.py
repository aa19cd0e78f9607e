"""This module serves one HTML page on loopback, for `dsbo watch`."""

import hmac
import secrets
import threading
from contextlib import suppress
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


class PageServer(ThreadingHTTPServer):
    """This serves its page at a secret path, since other users and web pages reach loopback too.

    Attributes:
        page: The content that is served. It may be replaced at any time.
        was_requested: An event that is set whenever the page is served.
    """

    def __init__(self, port: int, page: bytes) -> None:
        super().__init__(("127.0.0.1", port), _PageRequestHandler)
        self.page = page
        self.secret_path = f"/{secrets.token_urlsafe(16)}"
        self.was_requested = threading.Event()

    @property
    def url(self) -> str:
        return f"http://127.0.0.1:{self.server_port}{self.secret_path}"


class _PageRequestHandler(BaseHTTPRequestHandler):
    server: PageServer

    def do_GET(self) -> None:
        if not hmac.compare_digest(self.path.encode(), self.server.secret_path.encode()):
            self.send_error(HTTPStatus.NOT_FOUND, "Open the address that dsbo watch has printed")
            return
        page = self.server.page
        self.server.was_requested.set()
        with suppress(ConnectionError):
            self.send_response(HTTPStatus.OK)
            self.send_header("Content-Type", "text/html; charset=utf-8")
            self.send_header("Content-Length", str(len(page)))
            self.send_header("Cache-Control", "no-store")
            self.end_headers()
            self.wfile.write(page)

    def log_message(self, format: str, *args: object) -> None:
        """Log nothing, because an open browser asks for the page every second."""
