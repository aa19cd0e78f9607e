"""A TCP relay on loopback that can record, slow, cut and black-hole the traffic to one node."""

import socket
import threading
import time
from contextlib import suppress

from tests.support.processes import free_ports


class Proxy:
    def __init__(self):
        self._server = socket.create_server(("127.0.0.1", 0))
        self._target = ("127.0.0.1", free_ports(1)[0])
        self._sockets = []
        self.streams = []
        self.record = False
        self.rate = None  # bytes a second, in each direction
        self.flowing = threading.Event()
        self.flowing.set()
        threading.Thread(target=self._accept, daemon=True).start()

    @property
    def node(self):
        """The settings of a node that is reached through this relay."""
        port = self._server.getsockname()[1]
        return {"address": f"127.0.0.1:{port}", "listen": f"127.0.0.1:{self._target[1]}"}

    def cut(self):
        while self._sockets:
            with suppress(OSError):
                self._sockets.pop().shutdown(socket.SHUT_RDWR)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._sockets.append(self._server)
        self.flowing.set()
        self.cut()
        self._server.close()

    def _accept(self):
        with suppress(OSError):
            while True:
                client = self._server.accept()[0]
                try:
                    server = socket.create_connection(self._target)
                except OSError:
                    client.close()
                    continue
                for source, sink in ((client, server), (server, client)):
                    sink.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                    self._sockets.append(source)
                    threading.Thread(target=self._pump, args=(source, sink), daemon=True).start()

    def _pump(self, source, sink):
        self.streams.append(seen := bytearray())
        with suppress(OSError):
            while data := source.recv(2**14 if self.rate else 2**20):
                self.flowing.wait()
                if self.rate:
                    time.sleep(len(data) / self.rate)  # This is the slow link.
                seen += data if self.record else b""
                sink.sendall(data)
        self.flowing.wait()
        with suppress(OSError):
            sink.shutdown(socket.SHUT_RDWR)
