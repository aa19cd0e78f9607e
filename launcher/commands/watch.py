"""`dsbo watch`: a run's page, made again and again, and served on loopback."""

import asyncio
import hmac
import secrets
import threading
import time
from collections.abc import Iterator
from contextlib import suppress
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

from dsbo_node.errors import DsboError, InputError
from dsbo_node.folders import locate
from dsbo_node.net.gen.control_pb2 import StatusReply
from launcher import formatting
from launcher.monitoring.control_client import LiveRun, NoReply, describe_absent, describe_activity
from launcher.report.blocks import Block, Facts, Paragraph
from launcher.report.page import render
from launcher.report.records import Records
from launcher.report.run_page import run_page

PAUSE = 1.0  # seconds between two looks at the run


def watch(path: Path, port: int) -> None:
    """Until Ctrl-C."""
    page = live_page(path)
    try:
        server = _Server(port, page)
    except OSError as error:
        raise InputError(f"--port: cannot listen on {port}: {error.strerror}") from None
    threading.Thread(target=server.serve_forever, daemon=True).start()
    print(f"Open http://127.0.0.1:{server.server_port}{server.secret_path}", flush=True)
    with suppress(KeyboardInterrupt):
        while True:
            time.sleep(PAUSE)
            server.is_wanted.wait()
            server.is_wanted.clear()
            with suppress(DsboError, OSError):  # files come and go while a run starts again
                server.page = live_page(path)


def live_page(path: Path) -> bytes:
    """A site's own, if `path` is its folder or holds no other site's."""
    folder, name = locate(path)
    records, here = Records.read(folder), folder.sites_here()
    name = name or (here[0] if len(here) == 1 else None)
    now = [] if records.summary else list(_now(records))
    return render(run_page(records, name, now), is_live=True)


def _now(records: Records) -> Iterator[Block]:
    rounds = records.plan.run.algorithm.rounds
    if records.kept:
        age = max(time.time() - records.source.metrics.stat().st_mtime, 1)
        yield Paragraph(
            f"The last evaluation was of round {records.kept['round']:,} of {rounds:,}, "
            f"{formatting.duration(round(age))} ago.",
            "lead",
        )
    else:
        yield Paragraph("Nothing has been evaluated yet.", "lead")
    if records.folder.is_simulated:
        return
    replies = asyncio.run(LiveRun(records.plan, records.folder).ask("Status"))
    answers = [reply for reply in replies.values() if isinstance(reply, StatusReply)]
    if not answers:
        yield Paragraph("No node answers. If the run was killed, resume it.", "warning")
    elif absent := describe_absent(answers):
        yield Paragraph(absent, "warning")
    yield Facts([(name, _describe(reply)) for name, reply in replies.items()])


def _describe(reply: StatusReply | NoReply) -> str:
    if isinstance(reply, NoReply):
        return reply.cause
    return f"round {reply.round:,}, {describe_activity(reply)}"


class _Server(ThreadingHTTPServer):
    """Its one page is at a secret path, since other users and web pages reach loopback too."""

    def __init__(self, port: int, page: bytes) -> None:
        super().__init__(("127.0.0.1", port), _Handler)
        self.page, self.secret_path = page, f"/{secrets.token_urlsafe(16)}"
        self.is_wanted = threading.Event()  # nodes are asked only while someone looks


class _Handler(BaseHTTPRequestHandler):
    server: _Server

    def do_GET(self) -> None:
        if not hmac.compare_digest(self.path.encode(), self.server.secret_path.encode()):
            self.send_error(HTTPStatus.NOT_FOUND, "Open the address that dsbo watch has printed")
            return
        page = self.server.page
        self.server.is_wanted.set()
        with suppress(ConnectionError):
            self.send_response(HTTPStatus.OK)
            self.send_header("Content-Type", "text/html; charset=utf-8")
            self.send_header("Content-Length", str(len(page)))
            self.send_header("Cache-Control", "no-store")
            self.end_headers()
            self.wfile.write(page)

    def log_message(self, format: str, *args: object) -> None:
        """Every second would have a line."""
