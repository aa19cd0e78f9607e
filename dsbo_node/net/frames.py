"""Messages to frames and back. No I/O."""

from collections.abc import Callable

from google.protobuf.message import DecodeError

from dsbo_node.net.gen.mixing_pb2 import Chunk, Frame

WIRE_VERSION = 1
CHUNK_BYTES = 2**20
MAX_FRAME_BYTES = CHUNK_BYTES + 4096
MAX_EPOCH = 2**62
GRPC_PREFIX_BYTES = 5


class BadFrame(Exception):
    """The other end broke the protocol. The message completes "NAME sent ..."."""


def encode(epoch: int, step: int, channel: str, payload: memoryview) -> list[bytes]:
    """Serialised once, however many neighbours get them."""
    frames = []
    for offset in range(0, max(len(payload), 1), CHUNK_BYTES):
        frame = Frame(epoch=epoch)
        chunk = frame.chunk  # filled in place: passing a Chunk to Frame() would copy its data
        chunk.step, chunk.channel, chunk.total, chunk.offset = step, channel, len(payload), offset
        chunk.data = payload[offset : offset + CHUNK_BYTES].tobytes()
        frames.append(frame.SerializeToString())
    return frames


def parse(raw: bytes) -> Frame:
    try:
        frame = Frame.FromString(raw)
    except DecodeError:
        raise BadFrame("bytes that are not a frame") from None
    if frame.epoch > MAX_EPOCH:
        raise BadFrame(f"the impossible epoch {frame.epoch}")
    return frame


def assemble(next_chunk: Callable[[], Chunk], step: int, channel: str, sizes: range) -> bytearray:
    """The one message that the receiver expects next, whose size must be in `sizes`."""
    payload, total = bytearray(), None
    while total is None or len(payload) < total:
        chunk = next_chunk()
        if (chunk.step, chunk.channel) != (step, channel):
            raise BadFrame(
                f"step {chunk.step} of {chunk.channel[:40]!r} when step {step} of {channel!r} was due"
            )
        if chunk.total not in sizes or total not in (None, chunk.total):
            due = sizes[0] if len(sizes) == 1 else f"at most {sizes[-1]}"
            raise BadFrame(f"a message of {chunk.total} bytes when {due} were due")
        total, data = chunk.total, chunk.data
        if chunk.offset != len(payload) or len(data) != min(CHUNK_BYTES, total - len(payload)):
            raise BadFrame(f"{len(data)} bytes at offset {chunk.offset}, which do not fit")
        payload += data
    return payload
