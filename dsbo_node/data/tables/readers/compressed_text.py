"""Text files, compressed or not: their start, their size, and their whole text."""

import bz2
import gzip
import io
import lzma
import zipfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

import pyarrow as pa

from dsbo_node.common.errors import DataError
from dsbo_node.config.data import Dialect
from dsbo_node.data.tables.readers.file_columns import MAX_VALUES, require_bytes

# A large file is judged by its start, since unpacking all of it could take minutes.
SAMPLE_BYTES, SAMPLE_MARGIN = 16 * 2**20, 1.05
MAX_PACKING, SMALL_BYTES = 200, 64 * 2**20  # a file may grow so many times, or to this size


def _only_member(file: IO[bytes]) -> IO[bytes]:
    archive = zipfile.ZipFile(file)
    # Archives from macOS hold a hidden twin of each file.
    members = [m for m in archive.infolist() if not m.is_dir() and "__MACOSX" not in m.filename]
    if len(members) != 1:
        raise ValueError(f"it holds {len(members)} files; unpack it, and name one")
    try:
        return archive.open(members[0])
    except RuntimeError as error:  # it has a password, or an unusual compression
        raise ValueError(f"{error}; unpack it") from None


_UNPACKERS: dict[str, Callable[[IO[bytes]], Any]] = {
    ".gz": gzip.open,
    ".bz2": bz2.open,
    ".xz": lzma.open,
    ".zst": lambda file: pa.CompressedInputStream(file, "zstd"),
    ".zip": _only_member,
}


def whole_suffix(path: Path) -> str:
    """.csv.gz for a.csv.gz, and .csv for a.b.csv."""
    return "".join(path.suffixes[-2:]) if path.suffix.lower() in _UNPACKERS else path.suffix


def inner_suffix(path: Path) -> str:
    """csv, for both a.csv and a.csv.gz."""
    name = Path(path.stem) if path.suffix.lower() in _UNPACKERS else path
    return name.suffix.lower().removeprefix(".")


@contextmanager
def _unpacked(path: Path) -> Iterator[tuple[IO[bytes], IO[bytes]]]:
    """The content, and the file beneath it."""
    with path.open("rb") as file:
        unpack = _UNPACKERS.get(path.suffix.lower())
        yield unpack(file) if unpack else file, file


def first_text(path: Path, dialect: Dialect, characters: int) -> str:
    """Bytes that are not text pass here. Reading the whole file names their row."""
    with _unpacked(path) as (content, _):
        encoding = dialect.encoding or "utf-8"
        text = io.TextIOWrapper(content, encoding, "replace", newline="").read(characters)
    return text.removeprefix("\ufeff")


def whole_text(path: Path, dialect: Dialect, count_values: Callable[[bytes], int]) -> str:
    """`count_values` tells how many values a piece of the file holds."""
    _require_within_limits(path, count_values)
    with _unpacked(path) as (content, _):
        try:
            return content.read().decode(dialect.encoding or "utf-8").removeprefix("\ufeff")
        except UnicodeDecodeError as error:
            line = error.object.count(b"\n", 0, error.start) + 1
            raise _not_text(f"{path}, row {line}", error) from None


def text_lines(
    path: Path, dialect: Dialect, count_values: Callable[[bytes], int], at_once: int
) -> Iterator[list[str]]:
    """As `whole_text`, in at least one batch of lines with about so many characters."""
    _require_within_limits(path, count_values)
    with _unpacked(path) as (content, _):
        try:
            text = io.TextIOWrapper(content, dialect.encoding or "utf-8")
            yield [text.readline().removeprefix("\ufeff")]
            yield from iter(lambda: text.readlines(at_once), [])
        except UnicodeDecodeError as error:
            raise _not_text(str(path), error) from None


def _not_text(where: str, error: UnicodeDecodeError) -> DataError:
    return DataError(
        f"{where}: not {error.encoding} text; save it as UTF-8, or set encoding "
        "(cp1252 for Excel on Windows, utf-16 for 'Unicode text')"
    )


def _require_within_limits(path: Path, count_values: Callable[[bytes], int]) -> None:
    """One pass that keeps nothing."""
    packed, size, values = path.stat().st_size, 0, 0
    require_bytes(path, packed, unpacked=False)
    with _unpacked(path) as (content, file):
        while piece := content.read(SAMPLE_BYTES):
            size, values = size + len(piece), values + count_values(piece)
            whole = max(packed / max(file.tell(), 1) / SAMPLE_MARGIN, 1)  # over what was read
            require_bytes(path, size * whole)
            if size > max(SMALL_BYTES, MAX_PACKING * file.tell()):
                raise DataError(
                    f"{path} unpacks to more than the limit of {MAX_PACKING} times its size; "
                    "unpack it first"
                )
            if values * whole > MAX_VALUES:
                raise DataError(
                    f"{path} holds more than the limit of {MAX_VALUES:,} values; use fewer rows"
                )


def count_lines(piece: bytes) -> int:
    return piece.count(b"\n") or piece.count(b"\r")
