"""This module reads CSV and its relatives. The first lines show the form, and Arrow parses it."""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray
from pyarrow import csv as arrow_csv

from dsbo_node.common.errors import DataError
from dsbo_node.data.tables.arrow_arrays import from_numpy, from_texts
from dsbo_node.data.tables.issues import TableError, TableIssue
from dsbo_node.data.tables.readers.delimiter_detection import (
    LONGEST_ROW,
    WHITESPACE,
    detect_delimiter,
    sample_rows,
    skip_lines,
    split_lines,
    uses_backslash_escapes,
)
from dsbo_node.data.tables.readers.header_detection import find_header, find_usual_width
from dsbo_node.data.tables.readers.limits import require_size
from dsbo_node.data.tables.readers.raw_table import RawTable, describe_rows
from dsbo_node.data.tables.readers.read_request import ReadRequest
from dsbo_node.data.tables.readers.stray_quotes import require_no_stray_quotes
from dsbo_node.data.tables.readers.stray_rows import drop_stray_rows
from dsbo_node.data.tables.readers.text_files import count_lines
from dsbo_node.data.tables.readers.text_pieces import TextPiece

MAX_NAMED_ROWS = 5
MAX_LONG_ROWS = 100  # No more of them can be footnotes, so reading stops there.
THREADED_BYTES = 2 * 2**20  # A smaller file is not worth starting Arrow's threads for.
_DELIMITER_NAMES = {",": "commas", ";": "semicolons", "\t": "tabs", WHITESPACE: "spaces"}


def read_delimited(
    first: TextPiece, others: Iterable[TextPiece], request: ReadRequest
) -> Iterator[RawTable]:
    """Read the text of a file whose cells are parted by a delimiter, as a table for each piece."""
    reader = _DelimitedReader(first.data, request)
    yield reader.read_first(first)
    yield from map(reader.read_next, others)


@dataclass
class _UnevenRows:
    """These are the rows that have another number of cells than the header.

    Attributes:
        cells: Each row, padded or cut to the header's width, by its number.
        short: The numbers of the rows that were padded.
        long: The message for each row that has filled cells beyond the header, by its number.
    """

    cells: dict[int, list[str]] = field(default_factory=dict)
    short: list[int] = field(default_factory=list)
    long: dict[int, str] = field(default_factory=dict)


class _DelimitedReader:
    """This class holds a file's text or its current piece, and what is known of its form."""

    def __init__(self, data: bytes, request: ReadRequest) -> None:
        file = request.file
        self._request = request
        self._notes: list[str] = []
        self._quote = request.quote
        self._data = skip_lines(data, file.skip_rows or 0)
        self._delimiter = file.delimiter or detect_delimiter(self._data, self._quote, request)
        if not file.delimiter and self._delimiter != ("\t" if file.format == "tsv" else ","):
            name = _DELIMITER_NAMES.get(self._delimiter, repr(self._delimiter))
            self._notes.append(f"its cells are separated by {name}")
        self._request = request.fill_in(delimiter=self._delimiter)
        self._is_parted_by_whitespace = self._delimiter == WHITESPACE
        self._escape = file.escape
        # The first piece decides these for all.
        self._file = self._request.file
        self._names: list[str] = []
        self._starts_with_row_names = False
        self._next_number = 0

    def read_first(self, piece: TextPiece) -> RawTable:
        request, skipped = self._request, self._request.file.skip_rows or 0
        self._prepare_text(piece)
        sample = sample_rows(self._data, self._delimiter, self._quote)
        require_size(request.label, 1, max(map(len, sample.rows), default=0))
        header = find_header(sample.rows, [skipped + n for n in sample.numbers], request)
        self._notes += header.notes
        if header.is_made_up:
            self._file = request.fill_in(columns=header.names).file

        above = header.body_start - 1
        offset = sample.ends[above] if header.body_start else 0
        self._next_number = skipped + (sample.numbers[above] if header.body_start else 0) + 1
        body = sample.rows[header.body_start :]
        self._starts_with_row_names = self._has_row_names(header.names, body, offset)
        names = header.names
        if self._starts_with_row_names:
            names = ["", *names]
            self._notes.append("left out the name that starts each row, as R writes it")
        # Arrow is slow to hand over uneven rows, so a separator after each row gets a column.
        if find_usual_width(body) == len(names) + 1 and not any(
            "".join(row[len(names) :]).strip() for row in body
        ):
            names = [*names, ""]
        self._names = names
        return self._read_rows(piece, offset, is_first=True)

    def read_next(self, piece: TextPiece) -> RawTable:
        self._data = piece.data
        self._prepare_text(piece)
        return self._read_rows(piece, offset=0, is_first=False)

    def _prepare_text(self, piece: TextPiece) -> None:
        if piece.is_last:
            self._cut_footer(self._request.file.skip_footer or 0)
        self._standardise_text()

    def _read_rows(self, piece: TextPiece, offset: int, is_first: bool) -> RawTable:
        cells, numbers, uneven = self._parse(offset, self._names, self._next_number)
        self._next_number += len(cells)
        if self._starts_with_row_names:
            cells = cells.remove_column(0)
        table = RawTable(
            self._file, cells, numbers, notes=(*self._notes,), share_read=piece.share_read
        )
        request = replace(self._request, file=self._file)
        table = drop_stray_rows(table, request, is_first=is_first, is_last=piece.is_last)
        return self._account_for_uneven_rows(table, uneven)

    def _cut_footer(self, count: int) -> None:
        """Cut off the last `count` lines that are not empty."""
        data = self._data
        end, line_end = len(data), b"\n" if b"\n" in data else b"\r"
        if not count:
            return
        while count and end > 0:
            start = max(data.rfind(line_end, 0, end), 0)
            if data[start:end].replace(self._delimiter.encode(), b"").strip():
                count -= 1
            end = start
        self._data = data[: end + 1] if end else b""

    def _standardise_text(self) -> None:
        """Rewrite the text in the plain form that Arrow takes, if it has another."""
        quote = re.escape(self._quote.encode())
        quoted = b"%b[^%b\n]*%b" % (quote, quote, quote) if quote else b"(?!)"
        if self._is_parted_by_whitespace:
            pattern = rb"(%b)|^[ \t]+|[ \t](?=[ \t]|\r?$)" % quoted
            self._data = re.sub(pattern, rb"\1", self._data, flags=re.M).replace(b"\t", b" ")
            self._delimiter = " "
        if not self._quote or self._quote.encode() not in self._data:
            return
        is_inferring = self._request.settings.infer_formats
        rows = sample_rows(self._data, self._delimiter, self._quote).rows
        if self._escape is None and is_inferring:
            width = find_usual_width(rows)
            if uses_backslash_escapes(self._data, self._delimiter, self._quote, width):
                self._escape, note = "backslash", "a backslash escapes its quotes"
                if self._request.protects_each_row:
                    raise self._request.build_privacy_error(note, escape=self._escape)
                self._notes.append(note)
        if self._escape == "backslash":
            # Splitting at two backslashes first keeps the second from escaping what follows it.
            mark = self._quote.encode()
            pieces = (piece.replace(b"\\" + mark, 2 * mark) for piece in self._data.split(b"\\\\"))
            self._data = b"\\".join(pieces)
        spaced = f" {self._quote}"
        # Under privacy, the sampled rows must not decide how the others are read.
        may_be_spaced = self._request.protects_each_row or any(
            cell.startswith(spaced) for row in rows for cell in row
        )
        if is_inferring and may_be_spaced and spaced.encode() in self._data:
            spaces = b"(?<=%b) +(?=%b)" % (re.escape(self._delimiter.encode()), quote)
            self._data = re.sub(b"(%b)|%b" % (quoted, spaces), rb"\1", self._data)

    def _has_row_names(self, names: Sequence[str], body: Sequence[list[str]], offset: int) -> bool:
        """Say whether each row starts with a quoted name, for which R's header has no cell."""
        return (
            bool(self._quote and body)
            and self._data.startswith(self._quote.encode(), offset)
            and all(len(row) == len(names) + 1 for row in body)
            and any(row[-1].strip() for row in body)
            and len({row[0] for row in body}) == len(body)
        )

    def _parse(
        self, offset: int, names: list[str], first_number: int
    ) -> tuple[Any, NDArray[np.int64], _UnevenRows]:
        """Return the rows from `offset` on as a table, their numbers, and the uneven ones."""
        line_count = count_lines(self._data) - count_lines(self._data[:offset])
        has_quotes = bool(self._quote) and self._quote.encode() in self._data
        # Arrow spends memory even on the cells of an empty line.
        require_size(self._request.label, line_count, len(names))
        if not line_count:
            empty = pa.Table.from_arrays([from_texts([])] * len(names), names)
            return empty, np.zeros(0, np.int64), _UnevenRows()

        content = pa.py_buffer(self._data).slice(offset)
        uneven = _UnevenRows()
        try:
            cells = self._run_arrow(content, names, has_quotes, on_uneven_row=None)
        except pa.ArrowInvalid:
            cells = self._parse_uneven(content, names, has_quotes, first_number, uneven)
        numbers = np.arange(len(cells)) + first_number
        if has_quotes and len(cells) < line_count:
            is_closed = self._data[-1000:].rstrip().endswith(self._quote.encode())
            table = RawTable(self._request.file, cells, numbers)
            require_no_stray_quotes(table, self._delimiter, self._quote, ends_in_quote=is_closed)
        return cells, numbers, uneven

    def _run_arrow(
        self, content: Any, names: list[str], has_quotes: bool, on_uneven_row: Any
    ) -> Any:
        # Small blocks are faster. Only a single thread can tell the number of an uneven row.
        quick_block = min(max(2**20, 2048 * len(names)), LONGEST_ROW)
        return arrow_csv.read_csv(
            pa.BufferReader(content),
            arrow_csv.ReadOptions(
                use_threads=not on_uneven_row and content.size > THREADED_BYTES,
                column_names=names,
                block_size=LONGEST_ROW if on_uneven_row else quick_block,
            ),
            arrow_csv.ParseOptions(
                delimiter=self._delimiter,
                quote_char=self._quote or False,
                newlines_in_values=has_quotes,
                ignore_empty_lines=False,  # They count in the rows' numbers.
                invalid_row_handler=on_uneven_row,
            ),
            arrow_csv.ConvertOptions(default_column_type=pa.string(), check_utf8=False),
        )

    def _is_one_remark(self, text: str, width: int) -> bool:
        """Say whether a row is a single quoted cell, none of whose lines would make a row."""
        text = text.strip()
        inner = text[1:-1].replace(2 * self._quote, "")
        is_one_cell = text[0] == text[-1] == self._quote and self._quote not in inner
        return is_one_cell and all(
            line.count(self._delimiter) < width - 1 for line in inner.splitlines()
        )

    def _parse_uneven(
        self, content: Any, names: list[str], has_quotes: bool, first: int, uneven: _UnevenRows
    ) -> Any:
        """Parse a text with uneven rows, which are padded or cut and recorded in `uneven`."""
        label, width = self._request.label, len(names)
        broken_quotes: list[int] = []

        def on_uneven_row(row: Any) -> str:
            number = first + row.number - 1
            if re.search("[\r\n]", row.text.rstrip()) and not self._is_one_remark(row.text, width):
                broken_quotes.append(number)
                return "error"
            cells: list[str] = next(split_lines([row.text], self._delimiter, self._quote), [])
            if "".join(cells[width:]).strip():
                header = "`columns`" if self._request.file.columns else "the header"
                uneven.long[number] = (
                    f"{label}, row {number}: {len(cells):,} cells where {header} has {width:,}, "
                    f"in {row.text[:60]!r}"
                )
                cells[width - 1 :] = [self._delimiter.join(cells[width - 1 :])]
            elif len(cells) < width:
                uneven.short.append(number)
            uneven.cells[number] = (cells + [""] * width)[:width]
            return "skip" if len(uneven.long) < MAX_LONG_ROWS else "error"

        try:
            even = self._run_arrow(content, names, has_quotes, on_uneven_row)
        except pa.ArrowInvalid as error:
            if broken_quotes:
                raise TableError.of(
                    f"{label}, row {broken_quotes[0]}: a quote ({self._quote}) takes further rows "
                    "into one cell; close it, or set quote: none if quotes are text in this file",
                    quote="none",
                ) from None
            if uneven.long:
                raise _explain_long_rows(list(uneven.long.values())) from None
            raise DataError(f"cannot read {label}: {error}") from None
        if not uneven.cells:
            return even
        columns = [from_texts(cells) for cells in zip(*uneven.cells.values(), strict=True)]
        both = pa.concat_tables([even, pa.Table.from_arrays(columns, schema=even.schema)])
        positions = np.array(list(uneven.cells)) - first
        if positions[0] == len(even):  # All uneven rows are at the end, as footnotes are.
            return both
        old_order = np.concatenate([np.delete(np.arange(len(both)), positions), positions])
        return both.take(from_numpy(np.argsort(old_order)))

    def _account_for_uneven_rows(self, table: RawTable, uneven: _UnevenRows) -> RawTable:
        """Refuse long rows and note short ones, unless they have been left out as remarks."""
        if not uneven.cells:
            return table
        if long := np.intersect1d(list(uneven.long), table.row_numbers).tolist():
            raise _explain_long_rows([uneven.long[number] for number in long])
        if short := np.intersect1d(uneven.short, table.row_numbers).astype(int).tolist():
            return table.add_note(f"cells left off the end of {describe_rows(short)} are empty")
        return table


def _explain_long_rows(messages: list[str]) -> TableError:
    advice = "; put quotes around a cell that holds the delimiter, or set delimiter or columns"
    first, *others = messages[:MAX_NAMED_ROWS]
    return TableError([TableIssue(first + advice), *map(TableIssue, others)])
