"""This module reads the files of SPSS, Stata and SAS through pyreadstat, which is an extra."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from dsbo_node.common.errors import join_limited
from dsbo_node.common.optional_dependencies import import_extra
from dsbo_node.data.tables.issues import TableError
from dsbo_node.data.tables.name_normalisation import normalise_name
from dsbo_node.data.tables.readers.limits import MAX_VALUES, require_bytes, require_size
from dsbo_node.data.tables.readers.python_cells import build_column, format_cell, has_leading_zeros
from dsbo_node.data.tables.readers.raw_table import RawTable, StoredType
from dsbo_node.data.tables.readers.read_request import ReadRequest

_READ_FUNCTIONS = {
    "sav": "read_sav",
    "dta": "read_dta",
    "sas7bdat": "read_sas7bdat",
    "xpt": "read_xport",
}


def read_statistical_file(request: ReadRequest) -> RawTable:
    """Read a file with its value labels. The codes that it declares as missing are empty cells."""
    columns, metadata = _read_columns(request)
    arrays = []
    stored_types: dict[str, StoredType] = {}
    labelled, partly_labelled = [], []
    for name, cells in columns.items():
        cells = cells.tolist() if isinstance(cells, np.ndarray) else cells
        labels = metadata.variable_value_labels.get(name, {})
        codes = _find_codes(cells) if labels else set()
        if codes and _uses_labels(request, name, has_all_labels=codes <= labels.keys()):
            texts = labels | {code: format_cell(code) for code in codes - labels.keys()}
            arrays.append(build_column([texts.get(cell) for cell in cells]))
            stored_types[name] = "categories"
            labelled.append(name)
            continue
        arrays.append(build_column(cells))
        if has_leading_zeros(arrays[-1]):
            stored_types[name] = "text"
        if codes & labels.keys():
            partly_labelled.append(name)

    notes = _describe_columns(
        {
            "the value labels are the levels of": labelled,
            "only some values have labels, so the codes are kept in": partly_labelled,
            "the file's own missing codes are empty cells in": list(metadata.missing_ranges),
        }
    )
    table = pa.Table.from_arrays(arrays, list(columns))
    return RawTable(request.file, table, np.arange(len(table)) + 1, stored_types, notes=notes)


def _read_columns(request: ReadRequest) -> tuple[dict[str, Any], Any]:
    """Check the size that the file states, and return its columns and its metadata."""
    file, label = request.file, request.label
    pyreadstat = import_extra("pyreadstat", "stats", f"reading {label}")
    read = getattr(pyreadstat, _READ_FUNCTIONS[str(file.format)])
    require_bytes(label, file.file.stat().st_size, unpacked=False)
    options = {"encoding": file.encoding, "output_format": "dict"}
    # Only with `user_missing` does the metadata list SPSS's missing codes.
    listing = {"user_missing": True} if file.format == "sav" else {}
    try:
        _, metadata = read(str(file.file), metadataonly=True, **options, **listing)
        width = max(metadata.number_columns, 1)
        require_size(label, metadata.number_rows or 0, width)
        # Some files do not state their number of rows.
        row_limit = 0 if metadata.number_rows else MAX_VALUES // width + 1
        columns, found = read(str(file.file), row_limit=row_limit, **options)
    except (pyreadstat.ReadstatError, pyreadstat.PyreadstatError, OverflowError) as error:
        raise ValueError(f"{error}; save it again, or set its format or encoding") from None
    require_size(label, found.number_rows or 0, width)
    return columns, metadata


def _uses_labels(request: ReadRequest, header: str, has_all_labels: bool) -> bool:
    """Say whether a column with value labels is read as those labels, or else as its codes.

    Under privacy the run file decides, since one code without a label must not change all rows.
    """
    if not request.protects_each_row or not request.uses_column(header):
        return has_all_labels
    settings, name = request.settings, request.translate_name(header)
    if name in map(normalise_name, [*settings.categorical, *settings.levels]):
        return True
    is_numeric_target = settings.has_numeric_target and request.is_target(header)
    numeric = filter(None, [*settings.numeric, settings.duration])
    if is_numeric_target or name in map(normalise_name, numeric):
        return False
    if not has_all_labels:
        raise TableError.of(
            f"{request.label}: only some values of column '{header}' have labels; under privacy "
            "its kind is not inferred, so list it under data.numeric or data.categorical"
        )
    return True


def _find_codes(cells: Sequence[Any]) -> set[Any]:
    codes = set(cells) - {None, ""}
    return {code for code in codes if not (isinstance(code, float) and math.isnan(code))}


def _describe_columns(names_by_remark: Mapping[str, Sequence[str]]) -> tuple[str, ...]:
    return tuple(
        f"{remark} {join_limited(map(repr, names))}"
        for remark, names in names_by_remark.items()
        if names
    )
