"""Reads what a recording `Proxy` has seen of connections without TLS."""

from collections import defaultdict

from dsbo_node.net.gen.hub_pb2 import Segment
from dsbo_node.net.gen.mixing_pb2 import Frame


def read_calls(stream):
    """Return each call's messages in one direction of a connection. DATA frames hold them."""
    stream = bytes(stream).removeprefix(b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n")
    bodies, start = defaultdict(bytearray), 0
    while start + 9 <= len(stream):
        end = start + 9 + int.from_bytes(stream[start : start + 3])
        if stream[start + 3] == 0:
            bodies[stream[start + 5 : start + 9]] += stream[start + 9 : end]
        start = end
    return [list(_split_messages(bytes(body))) for body in bodies.values()]


def _split_messages(body):
    start = 0
    while (end := start + 5 + int.from_bytes(body[start + 1 : start + 5])) <= len(body):
        yield body[start + 5 : end]
        start = end


def read_frames(stream):
    return [Frame.FromString(message) for call in read_calls(stream) for message in call]


def open_tunnels(stream):
    """Return the bytes of each connection that passes in one direction of a connection to a hub."""
    return [b"".join(Segment.FromString(each).data for each in call) for call in read_calls(stream)]
