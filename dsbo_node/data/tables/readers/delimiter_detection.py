"""This module splits the first lines of a text file into cells, and works out how to split it."""

import csv
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice

from dsbo_node.data.tables.readers.header_detection import SAMPLE_ROWS, find_usual_width
from dsbo_node.data.tables.readers.read_request import ReadRequest

WHITESPACE = "whitespace"
LONGEST_ROW = 16 * 2**20
# The sample has fewer rows if they are long, but at least `MIN_SAMPLE_ROWS`.
SAMPLE_BYTES = 2**17
MIN_SAMPLE_ROWS = 8
# Where two split a file equally well, the earlier wins, because commas also occur within numbers.
_DELIMITERS = ("\t", ";", "|", ",", WHITESPACE)
_LINE = re.compile(rb"[^\r\n]*(?:\r\n|\r|\n)|[^\r\n]+")


@dataclass(frozen=True)
class SampledRows:
    """These are the first rows of a text that are not empty.

    Attributes:
        numbers: Each row's number, from 1, in which empty rows count too.
        ends: The offset in the text at which each row ends.
    """

    rows: list[list[str]]
    numbers: list[int]
    ends: list[int]


def skip_lines(data: bytes, count: int) -> bytes:
    lines = list(islice(_LINE.finditer(data), count))
    return data[lines[-1].end() :] if lines else data


def split_lines(lines: Iterable[str], delimiter: str, quote: str) -> Iterator[list[str]]:
    """Split lines into cells as Arrow would. `quote` is empty if quotes are text."""
    csv.field_size_limit(max(csv.field_size_limit(), LONGEST_ROW))
    if delimiter == WHITESPACE:
        lines = (re.sub(r"[ \t]+", " ", line.strip()) for line in lines)
    return csv.reader(
        lines,
        delimiter=" " if delimiter == WHITESPACE else delimiter,
        quotechar=quote or None,
        quoting=csv.QUOTE_MINIMAL if quote else csv.QUOTE_NONE,
    )


def sample_rows(data: bytes, delimiter: str, quote: str) -> SampledRows:
    line_ends: list[int] = []

    def read_lines() -> Iterable[str]:
        for line in _LINE.finditer(data, 0, 2 * LONGEST_ROW):
            line_ends.append(line.end())
            yield line[0].decode(errors="replace")

    sample = SampledRows([], [], [])
    with suppress(csv.Error):  # A cell is too long, which Arrow will report.
        for number, row in enumerate(split_lines(read_lines(), delimiter, quote), start=1):
            if any(map(str.strip, row)):
                sample.rows.append(row)
                sample.numbers.append(number)
                sample.ends.append(line_ends[-1])
            is_long = line_ends[-1] > SAMPLE_BYTES and len(sample.rows) >= MIN_SAMPLE_ROWS
            if is_long or len(sample.rows) == SAMPLE_ROWS:
                break
    return sample


def detect_delimiter(data: bytes, quote: str, request: ReadRequest) -> str:
    """Return the delimiter under which a row names the expected columns, or else rows are even."""
    default = request.training.delimiter or ("\t" if request.file.format == "tsv" else ",")
    start = data[: 8 * SAMPLE_BYTES]
    present = [
        delimiter
        for delimiter in dict.fromkeys([*_DELIMITERS, default])
        if delimiter == default
        or (b" " if delimiter == WHITESPACE else delimiter.encode()) in start
    ]
    if present == [default]:
        return default

    def rank(delimiter: str) -> tuple[object, ...]:
        rows = sample_rows(data, delimiter, quote).rows
        width = find_usual_width(rows)
        named = []
        for row in rows:
            # A quote that follows a space is still in its cell here.
            found = request.find_expected_names(cell.strip().strip(quote) for cell in row)
            if found and len(row) >= width - 1:
                named.append((len(found), len(row) > 1 and delimiter != WHITESPACE))
        evenness = sum(len(row) == width for row in rows) / len(rows) if width > 1 else 0
        if delimiter == WHITESPACE:  # Spaces are common within the cells of other files.
            evenness = evenness / 2 if evenness > 0.8 else 0
        given = request.file.columns or ()
        has_given_width = width == len(given) or (
            request.is_for_predicting and width == len(given) - 1
        )
        # In a file without a header, a value may look like a name.
        names = (0, False) if given else max(named, default=(0, False))
        is_default = delimiter == default
        is_named = bool(names[0]) or has_given_width
        return (
            has_given_width,
            names,
            is_default and is_named,
            evenness,
            is_default and not evenness,
        )

    return max(present, key=rank)


def uses_backslash_escapes(data: bytes, delimiter: str, quote: str, width: int) -> bool:
    """Say whether more lines are well formed if a backslash escapes a quote than if it is text."""
    if b"\\" not in data:  # One byte is found much sooner than two.
        return False
    escaped = b"\\" + quote.encode()
    lines: list[str] = []
    position = data.find(escaped)
    while position >= 0 and len(lines) < SAMPLE_ROWS:
        line = _LINE.match(data, data.rfind(b"\n", 0, position) + 1)
        assert line
        lines.append(line[0].decode())
        position = data.find(escaped, max(line.end(), position + 1))
    separator = " " if delimiter == WHITESPACE else delimiter
    as_text = _count_well_formed(lines, separator, quote, None, width)
    return _count_well_formed(lines, separator, quote, "\\", width) > as_text


def _count_well_formed(
    lines: Sequence[str], delimiter: str, quote: str, escape: str | None, width: int
) -> int:
    count = 0
    for line in lines:
        reader = csv.reader(
            [line], delimiter=delimiter, quotechar=quote, escapechar=escape, strict=True
        )
        with suppress(csv.Error):
            count += len(next(reader)) == width
    return count
