"""`dsbo watch` serves a run's report on loopback, and keeps it up to date."""

import threading
import time
from contextlib import suppress
from pathlib import Path

from dsbo_node.common.errors import DsboError, InputError
from launcher.monitoring.live_page import render_live_page
from launcher.monitoring.page_server import PageServer

REFRESH_SECONDS = 1.0


def watch_run(path: Path, port: int) -> None:
    """Serve the page of the run or node at `path` until Ctrl-C."""
    page = render_live_page(path)
    try:
        server = PageServer(port, page)
    except OSError as error:
        raise InputError(f"--port: cannot listen on {port}: {error.strerror}") from None
    threading.Thread(target=server.serve_forever, daemon=True).start()
    print(f"Open {server.url}", flush=True)
    with suppress(KeyboardInterrupt):
        while True:
            time.sleep(REFRESH_SECONDS)
            server.was_requested.wait()  # The nodes are asked only while someone looks.
            server.was_requested.clear()
            with suppress(DsboError, OSError):  # Files come and go while a run starts again.
                server.page = render_live_page(path)
