"""This module works out how a file of new rows was saved: its format, delimiter and header."""

import shlex
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from dsbo_node.common.errors import DataError
from dsbo_node.config.data import Dialect, TableData
from dsbo_node.config.run import Run
from dsbo_node.config.yaml_text import as_yaml
from dsbo_node.data.tables.issues import TableError, with_fix
from dsbo_node.data.tables.name_normalisation import key
from dsbo_node.data.tables.readers import FORMATS
from dsbo_node.data.tables.readers.compressed_text import inner_suffix
from dsbo_node.files.durable_storage import read_json
from dsbo_node.run_directory.layout import NodeFolder


def find_training_dialect(run: Run, folder: Path, new_file: Path) -> Dialect:
    """Return how the training file was saved, which is the first guess for a new file.

    If `folder` is a node's, that is the node's own training file, and otherwise the run's.
    """
    if not isinstance(run.data, TableData):
        return Dialect()
    node_card = read_json(NodeFolder(folder).card) or {}
    node = run.topology.nodes.get(node_card.get("name", ""))
    files = node.data if node and node.data else run.data
    dialect = files.by_split(run.data).get("train", files)

    training_suffixes = set()
    for each_node in run.topology.nodes.values():
        training_file = (each_node.data or run.data).by_split(run.data)["train"].file
        training_suffixes.add(inner_suffix(training_file))
    suffix = inner_suffix(new_file)
    if suffix in FORMATS and suffix not in training_suffixes:
        # The new file's name says that it has another format than the training files.
        return dialect.model_copy(update={"format": None})
    return dialect


def list_possible_dialects(given: Dialect, training: Dialect, target: str) -> Iterator[Dialect]:
    """Yield the ways in which a new file may have been saved, with the training files' way last.

    What the user has `given` always holds. If the run named its files' columns itself, the new file
    may lack the target column, or the lines that were skipped at the top of those files.
    """
    combined = given.with_defaults(training.model_copy(update={"skip_footer": None}))
    if combined.columns:
        features = [name for name in combined.columns if key(name) != key(target)]
        for skip_rows in dict.fromkeys([given.skip_rows, combined.skip_rows]):
            yield combined.model_copy(update={"skip_rows": skip_rows, "columns": features})
        yield combined.model_copy(update={"skip_rows": given.skip_rows})
    yield combined


def suggest_dialect_options(error: DataError) -> str:
    """Return a line with the `--set` options that would mend the error, or an empty text."""
    if not isinstance(error, TableError):
        return ""
    fixes: dict[str, Any] = {}
    for finding in error.findings:
        fixes |= with_fix(fixes, finding.fix)
    options = []
    for name, value in fixes.items():
        if name in Dialect.model_fields:
            # Inside a list, YAML writes any value on one line. The brackets are then cut off.
            text = as_yaml([value], width=None).strip()[1:-1]
            options.append(f"--set {shlex.quote(f'{name}={text}')}")
    if not options:
        return ""
    return f"\nIf that is what the data means, add: {' '.join(options)}"
