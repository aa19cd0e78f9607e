"""CSV and its relatives, read by Arrow."""

import csv
import io
import re
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from pyarrow import csv as arrow_csv

from dsbo_node.common.errors import DataError
from dsbo_node.config.data import Dialect
from dsbo_node.data.tables.issues import TableError, TableIssue, unreadable
from dsbo_node.data.tables.readers import header_detection
from dsbo_node.data.tables.readers.compressed_text import count_lines, first_text, whole_text
from dsbo_node.data.tables.readers.file_columns import FileColumns, RawColumn, require_size
from dsbo_node.data.tables.readers.libsvm import starts_like_libsvm
from dsbo_node.data.tables.readers.stray_quotes import stray_quotes

LONGEST_ROW = 16 * 2**20
MOST_UNEVEN_ROWS = 5  # that are named
_DELIMITERS = (",", ";", "\t", "|", "whitespace")


def read_delimited(path: Path, dialect: Dialect, target: str) -> FileColumns:
    return _DelimitedFileReader(path, dialect, target).read()


class _DelimitedFileReader:
    def __init__(self, path: Path, dialect: Dialect, target: str) -> None:
        self._path, self._dialect, self._target = path, dialect, target
        self._delimiter = dialect.delimiter or ("\t" if dialect.format == "tsv" else ",")
        self._quote = "" if dialect.quote == "none" else dialect.quote or '"'
        self._skipped = dialect.skip_rows or 0
        self._start = first_text(path, dialect, LONGEST_ROW)

    def read(self) -> FileColumns:
        path, given = self._path, self._dialect.columns
        header = next(iter(self._first_rows(self._delimiter, 1)), [])
        width = len(given or header)
        require_size(path, 1, width)
        text = whole_text(path, self._dialect, lambda piece: count_lines(piece) * width)
        if self._dialect.skip_footer:
            text = _without_last_lines(text, self._dialect.skip_footer, self._delimiter)
        text, delimiter = self._single_spaced(text, self._delimiter)
        ends_in_quote = text[-1000:].rstrip().endswith(self._quote)
        # Python has decoded it, so Arrow only ever sees valid UTF-8.
        content = pa.BufferReader(text.encode())
        del text
        has_header = not given or header_detection.is_header(header, given)
        table, numbers = self._parse(content, delimiter, None if has_header else given)
        if self._quote and (
            found := stray_quotes(path, table, numbers, delimiter, ends_in_quote, self._quote)
        ):
            raise TableError(found)
        columns = list(map(RawColumn, table.column_names, table.columns))
        return FileColumns(columns, numbers, layout=self._suggestion())

    def _parse(self, content: Any, delimiter: str, names: list[str] | None) -> tuple[Any, Any]:
        blank, uneven = list[int](), list[Any]()

        def on_uneven_row(row: Any) -> str:
            if row.text.strip(f" \t\x1a{delimiter}"):
                uneven.append(row)
            else:
                blank.append(row.number)
            return "error" if len(uneven) >= MOST_UNEVEN_ROWS else "skip"

        try:
            table = arrow_csv.read_csv(
                content,
                arrow_csv.ReadOptions(
                    use_threads=False,
                    skip_rows=self._skipped,
                    column_names=names,
                    block_size=LONGEST_ROW,
                ),
                arrow_csv.ParseOptions(
                    delimiter=delimiter,
                    quote_char=self._quote or False,
                    newlines_in_values=True,
                    ignore_empty_lines=False,  # so that row numbers stay true
                    invalid_row_handler=on_uneven_row,
                ),
                arrow_csv.ConvertOptions(default_column_type=pa.string()),
            )
        except pa.ArrowInvalid as error:
            if not uneven:
                raise DataError(
                    f"cannot read {self._path}: {error}; {header_detection.HINT}"
                ) from None
        if uneven:
            raise self._uneven(uneven)
        numbers = np.arange(table.num_rows + len(blank)) + self._skipped + (1 if names else 2)
        return table, np.delete(numbers, [number - numbers[0] for number in blank])

    def _uneven(self, rows: list[Any]) -> TableError:
        expected = "`columns` has" if self._dialect.columns else "the header has"

        def describe(row: Any) -> str:
            return (
                f"{self._path}, row {row.number}: {row.actual_columns} cells where {expected} "
                f"{row.expected_columns}, in {row.text[:60]!r}"
            )

        if fix := self._suggestion():
            return unreadable(f"{describe(rows[0])}; {header_detection.advice(fix)}", **fix)
        fix_of_first = f"; fix the row, or {header_detection.HINT}"
        if self._quote and rows[0].text.count(self._quote):
            fix_of_first = "; fix the row, or set quote: none if quotes are text in this file"
        return TableError(
            [TableIssue(describe(row) + fix_of_first * (row is rows[0])) for row in rows]
        )

    def _suggestion(self) -> dict[str, Any]:
        """The settings under which the first rows make a table, where these do not."""
        if starts_like_libsvm(self._path, self._dialect):
            return {"format": "libsvm"}
        rows = self._first_rows(self._delimiter, header_detection.ROWS)
        if header_detection.usual_width(rows) < 2 or len({len(row) for row in rows if row}) > 1:
            for other in _DELIMITERS:
                tried = self._first_rows(other, header_detection.ROWS)
                if _regularity(tried) > _regularity(rows):
                    return {"delimiter": "tab" if other == "\t" else other}
        return header_detection.suggest_header(
            rows, self._skipped, self._dialect.columns, self._target
        )

    def _first_rows(self, delimiter: str, count: int) -> list[list[str]]:
        lines = islice(io.StringIO(self._start, newline=""), self._skipped, None)
        if delimiter == "whitespace":
            lines = islice((self._single_spaced(line, delimiter)[0] for line in lines), None)
        reader = csv.reader(
            lines,
            delimiter=" " if delimiter == "whitespace" else delimiter,
            quotechar=self._quote or None,
            quoting=csv.QUOTE_MINIMAL if self._quote else csv.QUOTE_NONE,
        )
        rows: list[list[str]] = []
        with suppress(csv.Error):  # a cell is longer than Python likes, which Arrow will judge
            rows.extend(islice(reader, count))
        return rows

    def _single_spaced(self, text: str, delimiter: str) -> tuple[str, str]:
        """Arrow splits at one character, so runs of spaces and tabs become one space."""
        if delimiter != "whitespace":
            return text, delimiter
        quote = re.escape(self._quote)
        quoted = f"{quote}[^{quote}\n]*{quote}" if quote else "(?!)"
        pattern = rf"({quoted})|^[ \t]+|[ \t]++(?=\r?$)|([ \t]+)"
        return re.sub(pattern, lambda m: " " if m[2] else m[1] or "", text, flags=re.M), " "


def _without_last_lines(text: str, count: int, delimiter: str) -> str:
    """Empty rows do not count."""
    end, line_end = len(text), "\n" if "\n" in text else "\r"
    while count and end > 0:
        start = max(text.rfind(line_end, 0, end), 0)
        count -= bool(text[start:end].replace(delimiter, "").strip())
        end = start
    return text[: end + 1] if end else ""


def _regularity(rows: list[list[str]]) -> int:
    """How many rows have the usual number of cells, if that is more than one."""
    width = header_detection.usual_width(rows)
    return sum(len(row) == width for row in rows) if width > 1 else 0
