"""The socket between a node and its launcher. When it closes, the launcher has died."""

import asyncio
import json
import socket
import threading
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from dsbo_node.lines import LineSplitter, Message, encode_line


class Tether:
    def __init__(self, descriptor: int) -> None:
        self._socket = socket.socket(fileno=descriptor)
        self._writing = threading.Lock()
        self._lines = LineSplitter()

    def tell(self, event: str, **details: Any) -> None:
        """From any thread."""
        with self._writing, suppress(OSError):  # a dead launcher is noticed by `listen`
            self._socket.sendall(encode_line({"event": event, **details}))

    def listen(self, obey: Callable[[Message], None]) -> None:
        def readable() -> None:
            data = b""
            with suppress(ConnectionError):
                data = self._socket.recv(65536)
            if not data:
                loop.remove_reader(self._socket)
                obey({"stop": True})
            for line in self._lines.feed(data):
                obey(json.loads(line))

        loop = asyncio.get_running_loop()
        loop.add_reader(self._socket, readable)
        self._socket.setblocking(True)  # uvloop's add_reader turned that off
