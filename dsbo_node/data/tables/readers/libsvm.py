"""This module reads LIBSVM's format, in which each line has a label and then index:value pairs."""

import re
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray
from pyarrow import compute

from dsbo_node.common.errors import DataError
from dsbo_node.common.size_limits import MAX_FEATURES
from dsbo_node.config.table_files import TableFile
from dsbo_node.data.tables.arrow_arrays import from_texts, to_numpy
from dsbo_node.data.tables.issues import TableError, TableIssue
from dsbo_node.data.tables.name_normalisation import parse_numeric_markers
from dsbo_node.data.tables.readers.raw_table import RawTable
from dsbo_node.data.tables.readers.read_request import ReadRequest
from dsbo_node.data.tables.readers.sparse_cells import CsrArray, find_entry_rows, make_csr_array
from dsbo_node.data.tables.readers.text_files import iterate_line_batches

MAX_NAMED_ROWS = 5
_VALUE = r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?|(?i:[-+]?(nan|inf|infinity))"
_ROW = rf"^([^\s:]+\s+)?(qid:\S+\s+)?(\d{{1,15}}:({_VALUE})\s+)*$"
_SEVERAL_LABELS = r"^[-+]?\w+(, ?[-+]?\w+)+\s"
# A query's id groups rows for ranking, and is no feature.
_BEFORE_PAIRS = r"^([^\s:]+\s+)?(qid:\S+\s+)?"


@dataclass(frozen=True)
class _ParsedLines:
    """These are the rows of one batch of lines. `counts` has each row's number of pairs."""

    row_numbers: NDArray[np.int64]
    labels: Any
    counts: NDArray[np.int64]
    indices: NDArray[np.int64]
    values: NDArray[np.float64]


def starts_like_libsvm(data: bytes) -> bool:
    """Say whether each of a text's first lines is a label with pairs, or a label alone."""
    uncommented = (line.partition(b"#")[0] for line in data[: 2**16].splitlines())
    lines = list(filter(bytes.strip, uncommented))[:5]
    with_pairs = rb"\s*[-+]?[.,\w]+\s+(qid|\d+):[-+.\deE]+(\s|$)"
    return any(re.match(with_pairs, line) for line in lines) and all(
        re.match(with_pairs, line) or re.fullmatch(rb"\s*[-+]?[.\w]+\s*", line) for line in lines
    )


def read_libsvm(data: bytes, request: ReadRequest) -> RawTable:
    """Read the text of a LIBSVM file. Its features are the table's `sparse_cells`."""
    file = request.file
    batches: list[_ParsedLines] = []
    lines_read = pair_count = 0
    next_check = MAX_FEATURES
    for lines in iterate_line_batches(data or b"\n"):
        batches.append(_parse_lines(lines, lines_read + 1, file))
        lines_read += len(lines)
        pair_count += len(batches[-1].indices)
        if pair_count > next_check:
            _require_few_features(file, np.concatenate([batch.indices for batch in batches]))
            next_check = 2 * pair_count
    labels = pa.chunked_array([batch.labels for batch in batches], pa.string())
    row_numbers, counts, indices, values = (
        np.concatenate([getattr(batch, part) for batch in batches])
        for part in ("row_numbers", "counts", "indices", "values")
    )
    del batches
    values[np.isin(values, parse_numeric_markers(file.missing_everywhere))] = np.nan
    _require_few_features(file, indices)
    starts = np.concatenate([[0], np.cumsum(counts)])
    sparse_cells = make_csr_array(values, indices, starts)
    sparse_cells.sort_indices()
    _require_valid_pairs(file, sparse_cells, row_numbers)
    cells = pa.Table.from_arrays([labels], [request.settings.target])
    return RawTable(file, cells, row_numbers, sparse_cells=sparse_cells)


def _parse_lines(lines: list[bytes], first_number: int, file: TableFile) -> _ParsedLines:
    texts = {
        number: f"{text.decode()} "
        for number, line in enumerate(lines, start=first_number)
        if number > (file.skip_rows or 0) and (text := line.partition(b"#")[0].strip(b" \t\x1a"))
    }
    row_numbers, rows = np.array(list(texts), np.int64), from_texts(texts.values())

    def refuse_any(is_wrong: NDArray[np.bool_], cause: str) -> None:
        messages = [
            f"{file.label}, row {number}: {cause}, at {texts[number][:40].strip()!r}"
            for number in row_numbers[is_wrong][:MAX_NAMED_ROWS].tolist()
        ]
        if messages:
            raise TableError(list(map(TableIssue, messages)))

    if file.decimal != ",":
        refuse_any(
            to_numpy(compute.match_substring_regex(rows, _SEVERAL_LABELS)),
            "several labels; a table has one in a row, so load the file in a problem of your own",
        )
    is_valid = to_numpy(compute.match_substring_regex(rows, _ROW))
    refuse_any(~is_valid, "expected a label, then index:value pairs")

    labels = compute.extract_regex(rows, r"^(?P<label>[^\s:]+\s|)").field("label")
    pairs = compute.replace_substring_regex(rows, _BEFORE_PAIRS, "", max_replacements=1)
    words = compute.ascii_split_whitespace(compute.replace_substring(pairs, ":", " ")).flatten()
    words = words.filter(compute.binary_length(words).cast(pa.bool_()))
    indices, values = to_numpy(words.cast(pa.float64())).reshape(-1, 2).T
    counts = to_numpy(compute.count_substring(pairs, ":")).astype(np.int64)
    return _ParsedLines(row_numbers, labels, counts, indices.astype(np.int64), values.copy())


def _require_few_features(file: TableFile, indices: NDArray[np.int64]) -> None:
    if len(indices) > MAX_FEATURES and np.count_nonzero(np.diff(np.sort(indices))) >= MAX_FEATURES:
        raise DataError(
            f"{file.label} uses more than the limit of {MAX_FEATURES:,} indices; drop the rare ones"
        )


def _require_valid_pairs(file: TableFile, cells: CsrArray, row_numbers: NDArray[np.int64]) -> None:
    rows = find_entry_rows(cells)
    is_repeat = (np.diff(cells.indices, prepend=-1) == 0) & (np.diff(rows, prepend=-1) == 0)
    checks = [
        (is_repeat, "appears twice; keep one"),
        (abs(cells.data) > 1e30, "has a value that is too large; leave it out if it is unknown"),
        (cells.indices < (file.first_index or 0), "is below first_index; set that to 0"),
    ]
    messages = [
        f"{file.label}, row {row_numbers[rows[pair]]}: the index {cells.indices[pair]} {cause}"
        for is_wrong, cause in checks
        for pair in np.flatnonzero(is_wrong)[:1]
    ]
    if messages:
        raise TableError(list(map(TableIssue, messages)))
