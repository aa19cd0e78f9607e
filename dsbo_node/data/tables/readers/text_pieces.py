"""This module cuts a text file into pieces of whole rows, so that it need not fit into memory."""

import io
from collections.abc import Iterator
from typing import IO, NamedTuple

from dsbo_node.common.errors import DataError
from dsbo_node.data.tables.readers.delimiter_detection import LONGEST_ROW
from dsbo_node.data.tables.readers.read_request import ReadRequest
from dsbo_node.data.tables.readers.text_files import (
    count_byte,
    count_lines,
    decode_text,
    is_compressed,
    open_unpacked,
    read_text,
    require_within_limits,
)

# Each column of a piece has a cost of its own, so a wide file gets larger pieces.
PIECE_BYTES, LARGEST_PIECE_BYTES = 4 * 2**20, 128 * 2**20
PIECE_ROWS = 16_384
MOST_LINES_IN_A_CELL = 1000  # A quote that stays open for longer is taken to be text.


class TextPiece(NamedTuple):
    """This is UTF-8 text, with the encoding that the file has and the share of it read so far."""

    data: bytes
    encoding: str
    share_read: float = 1.0
    is_last: bool = True


def read_text_pieces(request: ReadRequest) -> Iterator[TextPiece]:
    """Yield the file's text, as one piece unless the request asks for several."""
    file, likely_encoding = request.file, request.training.encoding
    if not request.in_pieces:
        yield TextPiece(*read_text(file, likely_encoding))
        return
    size = file.file.stat().st_size
    if is_compressed(file.file):
        require_within_limits(file, size)
    with open_unpacked(file.file) as (content, packed):
        blocks = _cut_between_rows(content, request)
        data = next(blocks, b"")
        for following in blocks:
            # A short end joins the piece before it, since footnotes are told by the rows above.
            if len(following) < len(data) // 2:
                data += following
                continue
            data, encoding = decode_text(data, file, likely_encoding)
            file = file.model_copy(update={"encoding": encoding})
            yield TextPiece(data, encoding, packed.tell() / size, is_last=False)
            data = following
        yield TextPiece(*decode_text(data, file, likely_encoding))


def _cut_between_rows(content: IO[bytes], request: ReadRequest) -> Iterator[bytes]:
    stream = io.BufferedReader(content)  # type: ignore[type-var]
    block = stream.read(PIECE_BYTES)
    if b"\0" in block[:100]:
        raise DataError(f"{request.label} is too large for UTF-16; save it as UTF-8")
    for_rows = PIECE_ROWS * len(block) // max(count_lines(block), 1)
    size = min(max(for_rows, PIECE_BYTES), LARGEST_PIECE_BYTES)
    block += stream.read(size - len(block))
    while block:
        yield block + _read_rest_of_row(stream, block, request)
        block = stream.read(size)


def _read_rest_of_row(stream: IO[bytes], block: bytes, request: ReadRequest) -> bytes:
    """Read on until the end of a whole line, at which every quote of the block is closed.

    A stray quote spoils that count. If the line's own quotes are even, though, a cell that is still
    open has begun on an earlier line, and the reader refuses such a cell at the end of its text.
    """
    quote = request.quote.encode()
    open_quotes = count_byte(block, quote) if quote else 0
    lines: list[bytes] = []
    while line := stream.readline(LONGEST_ROW):
        if len(line) == LONGEST_ROW:
            raise DataError(f"{request.label} has a row of over {LONGEST_ROW:,} bytes; check it")
        lines.append(line)
        quotes = line.count(quote) if quote else 0
        open_quotes += quotes
        is_closed = open_quotes % 2 == 0 or len(lines) > MOST_LINES_IN_A_CELL
        if len(lines) > 1 and ((is_closed and quotes % 2 == 0) or len(lines) > PIECE_ROWS):
            break
    return b"".join(lines)
