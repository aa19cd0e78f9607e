"""Messages to frames and back. No I/O."""

from collections.abc import Callable, Iterator

from google.protobuf.message import DecodeError

from dsbo_node.errors import RunError
from dsbo_node.net.gen.mixing_pb2 import Chunk, Frame

WIRE_VERSION = 5
CHUNK_BYTES = 2**20
MAX_FRAME_BYTES = CHUNK_BYTES + 4096
MAX_EPOCH = 2**62
GRPC_PREFIX_BYTES = 5
_DATA_TAG = 0x0A  # field 1, with a length


class BadFrame(Exception):
    """The other end broke the protocol. The message completes "NAME sent ..."."""

    def blaming(self, peer: str) -> RunError:
        return RunError(
            f"{peer} sent {self}; check that it runs the same dsbo, run file and code", public=True
        )


Piece = tuple[Chunk, memoryview]


def encode(epoch: int, step: int, channel: str, payload: memoryview) -> Iterator[bytes]:
    """Serialised once, however many neighbours get them.

    The data field is written and read here: protobuf would copy it three more times each way.
    """
    for offset in range(0, max(len(payload), 1), CHUNK_BYTES):
        data = payload[offset : offset + CHUNK_BYTES]
        chunk = Chunk(step=step, channel=channel, total=len(payload), offset=offset)
        size = len(data)
        prefix = bytes([_DATA_TAG, size & 127 | 128, size >> 7 & 127 | 128, size >> 14])
        yield b"".join([prefix, data, Frame(epoch=epoch, chunk=chunk).SerializeToString()])


def parse(raw: bytes) -> tuple[Frame, memoryview]:
    """The frame and its data."""
    view, end = memoryview(raw), 0
    # Our own prefix: the tag and a length in three bytes. Any other form takes protobuf's path.
    if len(raw) > 4 and raw[0] == _DATA_TAG and raw[1] & raw[2] & 128 and raw[3] < 128:
        end = 4 + (raw[1] & 127 | (raw[2] & 127) << 7 | raw[3] << 14)
    try:
        if end > len(raw):
            raise DecodeError
        frame = Frame.FromString(raw[end:])
    except DecodeError:
        raise BadFrame("bytes that are not a frame") from None
    if frame.epoch > MAX_EPOCH:
        raise BadFrame(f"the impossible epoch {frame.epoch}")
    late = frame.data
    return frame, memoryview(late) if late else view[4:end]


def assemble(next_piece: Callable[[], Piece], step: int, channel: str, sizes: range) -> memoryview:
    first, *rest = chunks(next_piece, step, channel, sizes)
    return memoryview(b"".join([first, *rest])) if rest else first


def chunks(
    next_piece: Callable[[], Piece], step: int, channel: str, sizes: range
) -> Iterator[memoryview]:
    """Of the one message that the receiver expects next, whose size must be in `sizes`."""
    received, total = 0, None
    while total is None or received < total:
        chunk, data = next_piece()
        if (chunk.step, chunk.channel) != (step, channel):
            raise BadFrame(
                f"step {chunk.step} of {chunk.channel[:40]!r} "
                f"when step {step} of {channel!r} was due"
            )
        if chunk.total not in sizes or total not in (None, chunk.total):
            due = sizes[0] if len(sizes) == 1 else f"at most {sizes[-1]}"
            raise BadFrame(f"a message of {chunk.total} bytes when {due} were due")
        total = chunk.total
        if chunk.offset != received or len(data) != min(CHUNK_BYTES, total - received):
            raise BadFrame(f"{len(data)} bytes at offset {chunk.offset}, which do not fit")
        received += len(data)
        yield data
