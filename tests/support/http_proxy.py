"""An HTTP proxy for CONNECT. `python -m` this module with an address and a host runs one."""

import selectors
import socket
import socketserver
import sys
from contextlib import suppress


class HttpProxy(socketserver.ThreadingTCPServer):
    """Whatever name it is asked for, it connects to that port of the one host that it was given."""

    daemon_threads = True

    def __init__(self, address, host="127.0.0.1"):
        super().__init__(address, _Tunnel)
        self.url = f"http://{address[0]}:{self.server_address[1]}"
        self.host = host
        self.asked = []
        self.is_forbidding = False
        self.required_server_name = b""


class _Tunnel(socketserver.BaseRequestHandler):
    def handle(self):
        server, request = self.server, self.request.recv(4096)
        if not request:
            return
        server.asked.append(target := request.split()[1].decode())
        if server.is_forbidding:
            self.request.sendall(b"HTTP/1.1 403 Forbidden\r\n\r\n")
            return
        try:
            far = socket.create_connection((server.host, int(target.split(":")[1])))
        except OSError:
            self.request.sendall(b"HTTP/1.1 503 Service Unavailable\r\n\r\n")
            return
        with far, selectors.DefaultSelector() as ends, suppress(OSError):
            self.request.sendall(b"HTTP/1.1 200 OK\r\n\r\n")
            if server.required_server_name not in self.request.recv(2**16, socket.MSG_PEEK):
                return
            for source, sink in ((far, self.request), (self.request, far)):
                sink.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                ends.register(source, selectors.EVENT_READ, sink)
            while data := (ready := ends.select()[0][0]).fileobj.recv(2**16):
                ready.data.sendall(data)


if __name__ == "__main__":
    own_host, own_port = sys.argv[1].split(":")
    HttpProxy((own_host, int(own_port)), sys.argv[2]).serve_forever()
