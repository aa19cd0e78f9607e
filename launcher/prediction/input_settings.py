"""This module says which of a run's settings hold for a file of new rows.

What the training file's cells meant holds for the new one too: its names, units, markers and forms
of dates. How it was saved does not, so the reader works that out again.
"""

import os
import shlex
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from dsbo_node.config.data import TableData
from dsbo_node.config.run import Run
from dsbo_node.config.table_files import Dialect, TableFile
from dsbo_node.config.topology import NodeSettings
from dsbo_node.config.yaml_text import as_yaml
from dsbo_node.data.tables.columns.cell_formats import CellFormats
from dsbo_node.data.tables.issues import TableError, apply_fix
from dsbo_node.data.tables.readers import find_format_by_name, read_pieces
from dsbo_node.data.tables.readers.header_detection import find_target_position, number_columns
from dsbo_node.data.tables.readers.raw_table import RawTable
from dsbo_node.data.tables.readers.read_request import ReadRequest
from dsbo_node.data.tables.readers.text_files import get_inner_suffix
from dsbo_node.files.durable_storage import read_json
from dsbo_node.run_directory.layout import CELL_FORMATS, NodeFolder, RunFolder
from launcher.prediction.model_folders import find_node_name

_KEYS_OF_HOW_IT_WAS_SAVED = ("delimiter", "encoding", "escape", "sheet", "skip_rows", "skip_footer")


def find_site_dialect(run: Run, folder: Path) -> Dialect:
    """Return the training file's keys: a node's own if `folder` is a node's, and else the run's."""
    if not isinstance(run.data, TableData):
        return Dialect()
    node = _find_node(run, folder)
    files = node.data if node and node.data else run.data
    return files.by_split(run.data).get("train", files).with_defaults(Dialect())


def find_training_dialect(run: Run, folder: Path, new_file: Path) -> Dialect:
    """Return those keys, without a `format` that the new file's name contradicts."""
    dialect = find_site_dialect(run, folder)
    if not isinstance(run.data, TableData):
        return dialect
    training_suffixes = {
        get_inner_suffix((each.data or run.data).by_split(run.data)["train"].file)
        for each in run.topology.nodes.values()
    }
    suffix = get_inner_suffix(new_file)
    is_named_otherwise = suffix not in training_suffixes and (
        find_format_by_name(new_file) or suffix == "txt"
    )
    if is_named_otherwise and dialect.format != "images":
        return dialect.model_copy(update={"format": None})
    return dialect


def read_training_formats(folder: Path) -> CellFormats:
    """Return how a node's training file wrote its cells, or those of all the sites here."""
    run_folder = RunFolder(folder)
    nodes = [run_folder.node(name) for name in run_folder.sites_here()] or [NodeFolder(folder)]
    paths = [node.private / CELL_FORMATS for node in nodes]
    records = [read_json(path) if os.access(path, os.R_OK) else None for path in paths]
    return CellFormats.join([CellFormats.from_json(record or {}) for record in records])


def describe_unapplied_conversions(run: Run, folder: Path) -> str | None:
    """Return a warning if sites convert their units, and `folder` does not say whose rows come."""
    files = {name: node.data for name, node in run.topology.nodes.items() if node.data}
    names = [name for name, own in files.items() if own.scale or own.offset]
    if len(here := RunFolder(folder).sites_here()) == 1:
        # This is a site's own `--out`, so the rows are likely to be written as that site's are.
        own = files.get(here[0])
        converts = own and (own.scale or own.offset or own.values or own.missing or own.rename)
        names = here if converts else []
    if not names or _find_node(run, folder):
        return None
    return (
        f"the rows are taken to be in the run's units, but {names[0]} converts some columns of its "
        f"own; for a file of that site, add --node {names[0]}, or node={names[0]!r} in Python"
    )


def _find_node(run: Run, folder: Path) -> NodeSettings | None:
    return run.topology.nodes.get(find_node_name(folder) or "")


def read_new_rows(
    given: TableFile,
    training: Dialect,
    settings: TableData,
    model_columns: Sequence[str],
    in_pieces: bool,
) -> Iterator[RawTable]:
    """Read a file for predicting. The keys that the user has `given` for it always hold."""
    inherited = training.model_copy(update=dict.fromkeys(_KEYS_OF_HOW_IT_WAS_SAVED))
    if not inherited.columns:
        columns = _list_numbered_columns(settings, model_columns)
        inherited = inherited.model_copy(update={"columns": columns})
    file = given.model_copy(update=dict(given.with_defaults(inherited)))
    request = ReadRequest(file, settings, model_columns, training=training, in_pieces=in_pieces)
    for table in read_pieces(request):
        if not given.decimal and training.delimiter and table.file.delimiter != training.delimiter:
            # The training file's decimal mark went with its delimiter.
            table = replace(table, file=table.file.model_copy(update={"decimal": None}))
        yield table


def suggest_options(error: TableError) -> str:
    """Return a line with the `--set` options that would mend the error, or an empty text."""
    fixes: dict[str, Any] = {}
    for issue in error.issues:
        fixes |= apply_fix(fixes, issue.fix)
    options = []
    for name, value in fixes.items():
        if name in Dialect.model_fields:
            # Inside a list, YAML writes any value on one line. The brackets are then cut off.
            text = as_yaml([value], width=None).strip()[1:-1]
            options.append(f"--set {shlex.quote(f'{name}={text}')}")
    if not options:
        return ""
    return f"\nIf that is what the data means, add: {' '.join(options)}"


def _list_numbered_columns(settings: TableData, model_columns: Sequence[str]) -> list[str] | None:
    """Return the names that the reader gave to training files without a header, if it did."""
    names = [*model_columns, *settings.ignore, *filter(None, [settings.id]), settings.target]
    positions = [position for name in names if (position := find_target_position(name))]
    if not model_columns or len(positions) < len(names):
        return None
    numbered = number_columns(max(positions), settings.target)
    return numbered if set(names) <= set(numbered) else None
