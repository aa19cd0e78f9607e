"""One JSON object a line: how a launcher, its hosts and their nodes talk over pipes."""

import json
from typing import Any

Message = dict[str, Any]


def encode_line(message: Message) -> bytes:
    return json.dumps(message).encode() + b"\n"


class LineSplitter:
    def __init__(self) -> None:
        self._rest = bytearray()

    def feed(self, data: bytes) -> list[bytearray]:
        self._rest += data
        if b"\n" not in data:
            return []
        *lines, self._rest = self._rest.split(b"\n")
        return lines
