"""LIBSVM's format: on each line a label, and then index:value pairs."""

import io
import re
from array import array
from pathlib import Path

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from dsbo_node.config.data import Dialect
from dsbo_node.data.tables.findings import Finding, Unreadable
from dsbo_node.data.tables.indexed import IndexedCells
from dsbo_node.data.tables.readers.packing import count_lines, first_text, text_lines
from dsbo_node.data.tables.readers.table import MAX_FEATURES, RawColumn, Table
from dsbo_node.errors import DataError

MOST_NAMED = 5
# A query's id groups rows for ranking, and is no feature.
_ROW = re.compile(r"\s*([^\s:]++(?!:))?\s*(?:qid:\S+)?((?:\s*+\d{1,15}:[^\s:]++)*+)\s*")
_SEVERAL_LABELS = re.compile(r"\s*[-+]?\w+(, ?[-+]?\w+)+(\s|$)")


def starts_like_libsvm(path: Path, dialect: Dialect) -> bool:
    lines = (line.partition("#")[0] for line in io.StringIO(first_text(path, dialect, 4096)))
    first = next(filter(str.strip, lines), "")
    return bool(re.match(r"\s*[-+.,\w]+\s+(qid|\d+):[-+.\deE]+(\s|$)", first))


def read_libsvm(path: Path, dialect: Dialect, target: str) -> Table:
    labels, numbers, starts = list[str](), array("q"), array("q", [0])
    pairs, findings, next_count = array("d"), list[Finding](), MAX_FEATURES
    lines = text_lines(path, dialect, lambda piece: piece.count(b":") + count_lines(piece))
    for number, line in enumerate(lines, 1):
        if not (line := line.partition("#")[0].strip(" \t\r\n\x1a")):
            continue
        try:
            if dialect.decimal != "," and _SEVERAL_LABELS.match(line):
                raise DataError(
                    f"{path}, row {number}: several labels, in {line[:30]!r}; a table has one for "
                    "each row, so load this file in a problem of your own"
                )
            if not (row := _ROW.fullmatch(line)):
                raise ValueError
            pairs.extend(map(float, row[2].replace(":", " ").split()))
        except ValueError:
            cause = f"expected a label, then index:value pairs, in {line[:60]!r}"
            findings.append(Finding(f"{path}, row {number}: {cause}"))
            if len(findings) == MOST_NAMED:
                break
            continue
        labels.append(row[1] or "")
        numbers.append(number)
        starts.append(len(pairs) // 2)
        if starts[-1] > next_count:
            _require_few_features(path, np.array(pairs[::2]))
            next_count = 2 * starts[-1]
    if findings:
        raise Unreadable(findings)
    both = np.frombuffer(pairs).reshape(-1, 2)
    cells = IndexedCells(np.array(starts), both[:, 0].astype(np.int64), both[:, 1].copy()).sorted()
    _require_few_features(path, cells.indices)
    _require_sound(path, cells, np.array(numbers), dialect)
    column = RawColumn(target, pa.array(labels, pa.string()))
    return Table(path, [column], np.array(numbers), cells.counted_from(dialect.first_index))


def _require_few_features(path: Path, indices: NDArray[np.generic]) -> None:
    if len(indices) > MAX_FEATURES and np.count_nonzero(np.diff(np.sort(indices))) >= MAX_FEATURES:
        raise DataError(
            f"{path} uses more than the limit of {MAX_FEATURES:,} indices; drop the rare ones"
        )


def _require_sound(
    path: Path, cells: IndexedCells, numbers: NDArray[np.int64], dialect: Dialect
) -> None:
    rows = cells.rows()
    repeated = (np.diff(cells.indices, prepend=-1) == 0) & (np.diff(rows, prepend=-1) == 0)
    faults = {
        "appears twice; keep one": repeated,
        "has a value that is too large; leave it out if it is unknown": abs(cells.values) > 1e30,
        "is below first_index; set that to 0": cells.indices < (dialect.first_index or 0),
    }
    findings = [
        Finding(f"{path}, row {numbers[rows[at]]}: the index {cells.indices[at]} {cause}")
        for cause, wrong in faults.items()
        for at in np.flatnonzero(wrong)[:1]
    ]
    if findings:
        raise Unreadable(findings)
