"""LIBSVM's format: on each line a label, and then index:value pairs."""

import io
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray
from pyarrow import compute

from dsbo_node.common.errors import DataError
from dsbo_node.common.size_limits import MAX_FEATURES
from dsbo_node.config.data import Dialect
from dsbo_node.data.tables.issues import TableError, TableIssue
from dsbo_node.data.tables.name_normalisation import marker_values
from dsbo_node.data.tables.readers.compressed_text import count_lines, first_text, text_lines
from dsbo_node.data.tables.readers.file_columns import FileColumns, RawColumn
from dsbo_node.data.tables.readers.sparse_cells import SparseCells

MOST_NAMED = 5
CHARACTERS_AT_ONCE = 4 * 2**20
_VALUE = r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?|(?i:[-+]?(nan|inf|infinity))"
_ROW = rf"^([^\s:]+\s+)?(qid:\S+\s+)?(\d{{1,15}}:({_VALUE})\s+)*$"
_SEVERAL_LABELS = r"^[-+]?\w+(, ?[-+]?\w+)+\s"
# A query's id groups rows for ranking, and is no feature.
_BEFORE_PAIRS = r"^([^\s:]+\s+)?(qid:\S+\s+)?"


@dataclass(frozen=True)
class _ParsedLines:
    numbers: NDArray[np.int64]
    labels: Any  # an Arrow array
    counts: NDArray[np.int64]  # of pairs
    indices: NDArray[np.int64]
    values: NDArray[np.float64]


def starts_like_libsvm(path: Path, dialect: Dialect) -> bool:
    lines = (line.partition("#")[0] for line in io.StringIO(first_text(path, dialect, 4096)))
    first = next(filter(str.strip, lines), "")
    return bool(re.match(r"\s*[-+.,\w]+\s+(qid|\d+):[-+.\deE]+(\s|$)", first))


def read_libsvm(path: Path, dialect: Dialect, target: str) -> FileColumns:
    pieces, lines_read, pairs, next_count = list[_ParsedLines](), 0, 0, MAX_FEATURES
    for lines in text_lines(path, dialect, _count_values, CHARACTERS_AT_ONCE):
        pieces.append(_parse(path, lines, lines_read + 1, dialect))
        lines_read, pairs = lines_read + len(lines), pairs + len(pieces[-1].indices)
        if pairs > next_count:
            _require_few_features(path, np.concatenate([piece.indices for piece in pieces]))
            next_count = 2 * pairs
    labels = pa.chunked_array([piece.labels for piece in pieces], pa.string())
    numbers, counts, indices, values = (
        np.concatenate([getattr(piece, part) for piece in pieces])
        for part in ("numbers", "counts", "indices", "values")
    )
    del pieces
    values[np.isin(values, marker_values(dialect.missing_everywhere))] = np.nan
    _require_few_features(path, indices)
    cells = SparseCells(
        np.concatenate([[0], np.cumsum(counts)]), indices, values, dialect.first_index
    ).sorted()
    _require_sound(path, cells, numbers, dialect)
    return FileColumns([RawColumn(target, labels)], numbers, cells)


def _count_values(piece: bytes) -> int:
    return piece.count(b":") + count_lines(piece)


def _parse(path: Path, lines: list[str], first_number: int, dialect: Dialect) -> _ParsedLines:
    bare = [line.partition("#")[0].strip(" \t\r\n\x1a") for line in lines]
    title = max((dialect.skip_rows or 0) - first_number + 1, 0)
    bare[:title] = [""] * len(bare[:title])
    numbers = np.flatnonzero([bool(line) for line in bare]) + first_number
    rows = pa.array([f"{line} " for line in bare if line], pa.string())
    faults = {
        "several labels; a table has one in a row, so load the file in a problem of your own": (
            np.asarray(compute.match_substring_regex(rows, _SEVERAL_LABELS))
            & (dialect.decimal != ",")
        ),
        "expected a label, then index:value pairs": ~np.asarray(
            compute.match_substring_regex(rows, _ROW)
        ),
    }
    for cause, wrong in faults.items():
        if named := np.flatnonzero(wrong)[:MOST_NAMED].tolist():
            raise TableError(
                [
                    TableIssue(
                        f"{path}, row {numbers[i]}: {cause}, at {rows[i].as_py()[:40].strip()!r}"
                    )
                    for i in named
                ]
            )
    labels = compute.extract_regex(rows, r"^(?P<label>[^\s:]+\s|)").field("label")
    pairs = compute.replace_substring_regex(rows, _BEFORE_PAIRS, "", max_replacements=1)
    cells = compute.ascii_split_whitespace(compute.replace_substring(pairs, ":", " ")).flatten()
    both = np.asarray(cells.filter(compute.not_equal(cells, "")).cast(pa.float64())).reshape(-1, 2)
    counts = np.asarray(compute.count_substring(pairs, ":"), np.int64)
    return _ParsedLines(numbers, labels, counts, both[:, 0].astype(np.int64), both[:, 1].copy())


def _require_few_features(path: Path, indices: NDArray[np.int64]) -> None:
    if len(indices) > MAX_FEATURES and np.count_nonzero(np.diff(np.sort(indices))) >= MAX_FEATURES:
        raise DataError(
            f"{path} uses more than the limit of {MAX_FEATURES:,} indices; drop the rare ones"
        )


def _require_sound(
    path: Path, cells: SparseCells, numbers: NDArray[np.int64], dialect: Dialect
) -> None:
    rows = cells.rows()
    repeated = (np.diff(cells.indices, prepend=-1) == 0) & (np.diff(rows, prepend=-1) == 0)
    faults = {
        "appears twice; keep one": repeated,
        "has a value that is too large; leave it out if it is unknown": abs(cells.values) > 1e30,
        "is below first_index; set that to 0": cells.indices < (dialect.first_index or 0),
    }
    findings = [
        TableIssue(f"{path}, row {numbers[rows[at]]}: the index {cells.indices[at]} {cause}")
        for cause, wrong in faults.items()
        for at in np.flatnonzero(wrong)[:1]
    ]
    if findings:
        raise TableError(findings)
