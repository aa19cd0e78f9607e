import random

import pytest
from hypothesis import given
from hypothesis import strategies as st

from dsbo_node.net.frames import (
    CHUNK_BYTES,
    MAX_FRAME_BYTES,
    ProtocolError,
    encode_chunks,
    parse_frame,
    read_message,
)
from dsbo_node.net.gen.mixing_pb2 import Frame

SIZES = st.integers(0, 40_000) | st.sampled_from(
    [CHUNK_BYTES + d for d in (-1, 0, 1, CHUNK_BYTES + 5)]
)


def receive(frames, size, step=7, channel="first"):
    pieces = ((frame.chunk, data) for frame, data in map(parse_frame, frames))
    return bytes(read_message(pieces.__next__, step, channel, range(size, size + 1)))


@given(SIZES)
def test_round_trip_and_agreement_with_protobufs_own_codec(size):
    payload = random.Random(size).randbytes(size)
    frames = list(encode_chunks(3, 7, "first", memoryview(payload)))
    assert max(map(len, frames)) <= MAX_FRAME_BYTES
    assert receive(frames, size) == payload
    standard = [Frame.FromString(frame) for frame in frames]
    assert b"".join(frame.data for frame in standard) == payload
    assert receive([frame.SerializeToString() for frame in standard], size) == payload


@given(st.binary(max_size=60) | st.binary(max_size=60).map(lambda tail: b"\x0a\x85\x80\x00" + tail))
def test_any_bytes_parse_as_protobuf_would_or_are_refused(raw):
    try:
        frame, data = parse_frame(raw)
    except ProtocolError:
        return
    standard = Frame.FromString(raw)
    assert (frame.epoch, frame.chunk, data) == (standard.epoch, standard.chunk, standard.data)


@given(st.sampled_from(["step", "total", "offset"]), st.integers(0, 2**64 - 1), st.integers(0, 1))
def test_any_wrong_header_field_is_refused(field, value, index):
    size = CHUNK_BYTES + 9
    frames = [
        Frame.FromString(raw) for raw in encode_chunks(1, 7, "first", memoryview(bytes(size)))
    ]
    if getattr(frames[index].chunk, field) != value:
        setattr(frames[index].chunk, field, value)
        with pytest.raises(ProtocolError):
            receive([frame.SerializeToString() for frame in frames], size)


@pytest.mark.parametrize(
    ("due", "message"), [({"size": 9}, "8 bytes when 9"), ({"size": 8, "channel": "x"}, "was due")]
)
def test_a_message_that_is_not_the_one_due_is_refused(due, message):
    with pytest.raises(ProtocolError, match=message):
        receive(encode_chunks(1, 7, "first", memoryview(bytes(8))), **due)
