"""This module finds free ports for a host's nodes, and keeps other programs from getting them."""

import socket
import sys


class PortReservations:
    """A port stays bound, without listening, for as long as this object lives.

    Linux then gives it to no program that asks for any free port, and still lets a node listen on
    it, since both sockets have `SO_REUSEADDR`. Other systems would refuse the node too, so there
    the ports are released at once.
    """

    def __init__(self) -> None:
        self._sockets: list[socket.socket] = []

    def reserve(self, count: int) -> list[int]:
        reserved = [socket.socket() for _ in range(count)]
        for each in reserved:
            each.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
            each.bind(("", 0))
        ports = [each.getsockname()[1] for each in reserved]
        self._sockets += reserved
        if sys.platform != "linux":
            self.release()
        return ports

    def release(self) -> None:
        while self._sockets:
            self._sockets.pop().close()
