"""This module cuts an engine's messages into frames, and reassembles them. It does no I/O."""

from collections.abc import Callable, Iterator

from google.protobuf.message import DecodeError

from dsbo_node.common.errors import RunError
from dsbo_node.net.gen.mixing_pb2 import Chunk, Frame

WIRE_VERSION = 6
CHUNK_BYTES = 2**20
MAX_FRAME_BYTES = CHUNK_BYTES + 4096
MAX_EPOCH = 2**62
GRPC_PREFIX_BYTES = 5  # gRPC puts these before each frame.

# Protobuf would copy a frame's `data` three more times each way, so this module writes and reads
# that one field itself. Its header is the field's tag and a varint that always has three bytes.
_DATA_TAG = 0x0A
_DATA_HEADER_BYTES = 4

ReceivedChunk = tuple[Chunk, memoryview]  # These are a chunk's header and its bytes.


class ProtocolError(Exception):
    """The other end has broken the protocol. The message completes the words "NAME sent"."""

    def as_run_error(self, peer: str) -> RunError:
        return RunError(
            f"{peer} sent {self}; check that it runs the same dsbo, run file and code", public=True
        )


def encode_chunks(epoch: int, step: int, channel: str, payload: memoryview) -> Iterator[bytes]:
    """Yield a message's serialised frames, which any number of neighbours can be sent."""
    for offset in range(0, max(len(payload), 1), CHUNK_BYTES):
        data = payload[offset : offset + CHUNK_BYTES]
        chunk = Chunk(step=step, channel=channel, total=len(payload), offset=offset)
        size = len(data)
        header = bytes([_DATA_TAG, size & 127 | 128, size >> 7 & 127 | 128, size >> 14])
        yield b"".join([header, data, Frame(epoch=epoch, chunk=chunk).SerializeToString()])


def parse_frame(raw: bytes) -> tuple[Frame, memoryview]:
    """Return a frame and its data. The data is not copied if `encode_chunks` has written it."""
    data_end = 0
    if len(raw) > _DATA_HEADER_BYTES and raw[0] == _DATA_TAG:
        has_three_byte_length = raw[1] & raw[2] & 128 and raw[3] < 128
        if has_three_byte_length:
            data_end = _DATA_HEADER_BYTES + (raw[1] & 127 | (raw[2] & 127) << 7 | raw[3] << 14)
    try:
        if data_end > len(raw):
            raise DecodeError
        frame = Frame.FromString(raw[data_end:])
    except DecodeError:
        raise ProtocolError("bytes that are not a frame") from None
    if frame.epoch > MAX_EPOCH:
        raise ProtocolError(f"the impossible epoch {frame.epoch}")
    if parsed_data := frame.data:  # The field was written in another form, which protobuf has read.
        return frame, memoryview(parsed_data)
    return frame, memoryview(raw)[_DATA_HEADER_BYTES:data_end]


def read_message(
    next_chunk: Callable[[], ReceivedChunk], step: int, channel: str, sizes: range
) -> memoryview:
    """Return the whole of the message that is due; see `read_chunks`."""
    first, *rest = read_chunks(next_chunk, step, channel, sizes)
    return memoryview(b"".join([first, *rest])) if rest else first


def read_chunks(
    next_chunk: Callable[[], ReceivedChunk], step: int, channel: str, sizes: range
) -> Iterator[memoryview]:
    """Yield the bytes of each chunk of the message that is due.

    Raises:
        ProtocolError: If the message has another step or channel, if its size is not in `sizes`,
            or if its chunks do not fit together.
    """
    received = 0
    total = None
    while total is None or received < total:
        chunk, data = next_chunk()
        if (chunk.step, chunk.channel) != (step, channel):
            raise ProtocolError(
                f"step {chunk.step} of {chunk.channel[:40]!r} "
                f"when step {step} of {channel!r} was due"
            )
        if chunk.total not in sizes or total not in (None, chunk.total):
            due = sizes[0] if len(sizes) == 1 else f"at most {sizes[-1]}"
            raise ProtocolError(f"a message of {chunk.total} bytes when {due} were due")
        total = chunk.total
        if chunk.offset != received or len(data) != min(CHUNK_BYTES, total - received):
            raise ProtocolError(f"{len(data)} bytes at offset {chunk.offset}, which do not fit")
        received += len(data)
        yield data
