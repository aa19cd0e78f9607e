"""This module unpacks a text file, checks its size, and turns it into UTF-8."""

import codecs
import lzma
import zipfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import IO, Any

import numpy as np
import pyarrow as pa

from dsbo_node.common.errors import DataError
from dsbo_node.config.table_files import TableFile
from dsbo_node.data.tables.readers.limits import MAX_VALUES, TableTooLargeError, require_bytes

# A large file is judged by its start, since unpacking all of it could take minutes.
PIECE_BYTES = 16 * 2**20
ESTIMATE_MARGIN = 1.05
# A compressed file may grow so many times, or to this size.
MAX_COMPRESSION_RATIO = 200
SMALL_BYTES = 64 * 2**20
# Among all encodings that it knows, charset-normalizer often mistakes Windows-1252 for another.
_LIKELY_ENCODINGS = ["utf_8", "utf_16", "cp1252"]


def _open_only_member(file: IO[bytes]) -> IO[bytes]:
    archive = zipfile.ZipFile(file)
    # Archives from macOS hold a hidden twin of each file.
    members = [m for m in archive.infolist() if not m.is_dir() and "__MACOSX" not in m.filename]
    if len(members) != 1:
        raise ValueError(f"it holds {len(members)} files; unpack it, and name one")
    try:
        return archive.open(members[0])
    except RuntimeError as error:  # It has a password, or an unusual compression.
        raise ValueError(f"{error}; unpack it") from None


_UNPACKERS: dict[str, Callable[[IO[bytes]], Any]] = {
    ".gz": partial(pa.CompressedInputStream, compression="gzip"),
    ".bz2": partial(pa.CompressedInputStream, compression="bz2"),
    ".zst": partial(pa.CompressedInputStream, compression="zstd"),
    ".xz": lzma.open,
    ".zip": _open_only_member,
}


def is_compressed(path: Path) -> bool:
    return path.suffix.lower() in _UNPACKERS


def get_whole_suffix(path: Path) -> str:
    """Return `.csv.gz` for a.csv.gz, and `.csv` for a.b.csv."""
    return "".join(path.suffixes[-2:]) if is_compressed(path) else path.suffix


def get_inner_suffix(path: Path) -> str:
    """Return `csv` for both a.csv and a.CSV.gz."""
    name = Path(path.stem) if is_compressed(path) else path
    return name.suffix.lower().removeprefix(".")


def read_text(file: TableFile, likely_encoding: str | None = None) -> tuple[bytes, str]:
    """Return the file's text as UTF-8 without a byte-order mark, and the encoding that it had."""
    size = file.file.stat().st_size
    require_bytes(file.label, size, unpacked=False)
    if is_compressed(file.file) or size > MAX_VALUES:  # A value takes at least one byte.
        require_within_limits(file, size)
    with open_unpacked(file.file) as (content, _):
        data = content.read()
    return decode_text(data, file, likely_encoding)


def decode_text(data: bytes, file: TableFile, likely_encoding: str | None) -> tuple[bytes, str]:
    """Do the same for bytes that have been read from the file."""
    # Valid UTF-8 needs neither detection nor decoding, which both take long for a large file.
    encoding = "utf-8"
    if file.encoding not in (None, "utf-8") or not _is_utf8(data):
        encoding = file.encoding or _detect_encoding(data, likely_encoding)
        data = _recode(data, encoding, file.label)
    if not data:
        raise DataError(f"{file.label} is empty; save it again")
    if b"\0" in data[:8]:
        raise DataError(
            f"{file.label} does not hold text; set its format, or encoding: utf-16-le if it is "
            "UTF-16 without a byte-order mark"
        )
    # Old Windows programs end a file with Ctrl-Z.
    return data.removeprefix(codecs.BOM_UTF8).removesuffix(b"\x1a"), encoding


def count_lines(data: bytes) -> int:
    """Count the lines, whichever of the three usual ends each of them has."""
    ends = count_byte(data, b"\n")
    if b"\r" in data:
        ends += count_byte(data, b"\r") - data.count(b"\r\n")
    is_last_line_open = bool(data) and not data.endswith((b"\n", b"\r"))
    return ends + is_last_line_open


def iterate_line_batches(data: bytes, batch_bytes: int = 4 * 2**20) -> Iterator[list[bytes]]:
    """Yield the lines without their ends, in batches of about `batch_bytes` each."""
    start = 0
    while start < len(data):
        end = data.find(b"\n", start + batch_bytes) + 1 or len(data)
        yield data[start:end].splitlines()
        start = end


@contextmanager
def open_unpacked(path: Path) -> Iterator[tuple[IO[bytes], IO[bytes]]]:
    """Provide the file's content, and the file beneath it."""
    with path.open("rb") as packed:
        unpack = _UNPACKERS.get(path.suffix.lower())
        yield unpack(packed) if unpack else packed, packed


def require_within_limits(file: TableFile, packed_size: int) -> None:
    """Go through the file without keeping it, and stop as soon as it promises to pass a limit."""
    size = values = 0
    with open_unpacked(file.file) as (content, packed):
        while piece := content.read(PIECE_BYTES):
            size += len(piece)
            values += _estimate_values(piece)
            whole_over_read = max(packed_size / max(packed.tell(), 1) / ESTIMATE_MARGIN, 1)
            require_bytes(file.label, size * whole_over_read)
            if size > max(SMALL_BYTES, MAX_COMPRESSION_RATIO * packed.tell()):
                raise DataError(
                    f"{file.label} unpacks to more than the limit of {MAX_COMPRESSION_RATIO} "
                    "times its size; unpack it first"
                )
            if values * whole_over_read > MAX_VALUES:
                raise TableTooLargeError(
                    f"{file.label} holds more than the limit of {MAX_VALUES:,} values; "
                    "use fewer rows"
                )


def _estimate_values(piece: bytes) -> int:
    """Count the lines, and the commonest of the signs that part cells or pair keys with values."""
    separator = max((b",", b";", b"\t", b"|", b":"), key=piece[: 2**16].count)
    return count_byte(piece, separator) + count_lines(piece)


def count_byte(data: bytes, byte: bytes) -> int:
    """Do what `bytes.count` does, several times as fast."""
    array, step = np.frombuffer(data, np.uint8), 2**18
    pieces = (array[start : start + step] for start in range(0, len(array), step))
    return sum(int(np.count_nonzero(piece == byte[0])) for piece in pieces)


def _detect_encoding(data: bytes, likely_encoding: str | None) -> str:
    import charset_normalizer

    candidates = _LIKELY_ENCODINGS
    if likely_encoding and not likely_encoding.startswith("utf"):
        candidates = ["utf_16", likely_encoding]
    match = charset_normalizer.from_bytes(data, cp_isolation=candidates).best()
    return codecs.lookup(match.encoding).name if match else likely_encoding or "utf-8"


def _is_utf8(data: bytes) -> bool:
    """Let Arrow validate the bytes as one string, which needs no copy of them."""
    buffers = [None, pa.py_buffer(np.array([0, len(data)], np.int64)), pa.py_buffer(data)]
    try:
        pa.Array.from_buffers(pa.large_string(), 1, buffers).validate(full=True)
    except pa.ArrowInvalid:
        return False
    return True


def _recode(data: bytes, encoding: str, label: str) -> bytes:
    try:
        return data.decode(encoding).encode()
    except UnicodeDecodeError as error:
        row = data.count(b"\n", 0, error.start) + 1
        raise DataError(
            f"{label}, row {row}: not {encoding} text; save it as UTF-8, or set encoding to the "
            "one that it has, such as cp1252, cp1251 or shift_jis"
        ) from None
