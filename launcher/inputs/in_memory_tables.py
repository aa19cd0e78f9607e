"""DataFrames and arrays, wherever settings take a data file.

Nodes are other processes, so each table becomes a Parquet file in a private temporary folder. It
is then read, and judged, by the code that reads any file.
"""

import re
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from dsbo_node.config.data import Files
from dsbo_node.config.document import Document
from dsbo_node.config.run import RunSource
from dsbo_node.errors import DsboError, InputError

_SPLITS = ("train", "val", "test")
_MATRICES = (("topology", "weights"), ("topology", "edges"), ("topology", "sequence"))


def is_table(value: Any) -> bool:
    """A DataFrame, an array, a dict of columns, or a pair of features and targets."""
    if isinstance(value, Mapping):
        are_columns = bool(value) and all(map(_is_array, value.values()))
        return are_columns and not value.keys() <= {*Files.model_fields, "file"}
    if isinstance(value, tuple):
        return len(value) == 2 and _is_array(value[0])
    return _is_array(value)


def holds_table(value: Any) -> bool:
    return is_table(value) or (isinstance(value, Mapping) and any(map(holds_table, value.values())))


def _is_array(value: Any) -> bool:
    return hasattr(value, "__arrow_c_stream__") or bool(_shape(value))


def _shape(value: Any) -> tuple[int, ...]:
    return () if isinstance(value, type) else getattr(value, "shape", ())


def _takes_file(place: tuple[str, ...]) -> bool:
    match place:
        case ("topology", "nodes", _, "data"):
            return True
        case (*_, "data", split) | (*_, "data", split, "file"):
            return split in _SPLITS
    return False


class TemporaryTableFiles:
    """Owns the temporary files, and calls them by their place in the settings in any error."""

    def __init__(self, folder: Path, data: Mapping[str, Any]) -> None:
        self._folder, self._data = folder, data
        self._names: dict[str, str] = {}
        self.sparse_widths: set[int] = set()

    @classmethod
    @contextmanager
    def temporary(cls, data: Mapping[str, Any]) -> Iterator["TemporaryTableFiles"]:
        """`data` is that section of the settings."""
        with tempfile.TemporaryDirectory(prefix="dsbo-") as folder:
            files = cls(Path(folder), data)
            try:
                yield files
            except DsboError as error:
                error.args = (files._name_tables_in(str(error)),)
                raise

    def _name_tables_in(self, message: str) -> str:
        """Replace the temporary paths, which mean nothing to the user, by the tables' names."""
        for path, name in self._names.items():
            message = message.replace(path, name)
        return message

    @property
    def are_used(self) -> bool:
        return bool(self._names)

    def replace_in(self, value: Any, place: tuple[str, ...] = (), columns: Any = None) -> Any:
        """The settings with a file for each table. `place` is the key of `value`."""
        if _takes_file(place) and is_table(value):
            names = self._data.get("columns") if columns is None else columns
            file = self.write(
                value, f"the table at {'.'.join(place)}", None if names is None else list(names)
            )
            if place[-1] == "file":
                return file["file"]
            return file if place[-1] in _SPLITS else {"train": file}
        if isinstance(value, Mapping):
            own = value.get("columns", columns)
            return {
                key: self.replace_in(item, (*place, str(key)), own) for key, item in value.items()
            }
        # A message about such a value would quote its rows.
        items = value if isinstance(value, list | tuple) and not _takes_file(place) else [value]
        if place[:2] not in _MATRICES and any(len(_shape(item)) > 1 for item in items):
            raise InputError(
                f"{'.'.join(place)}: a table cannot stand here; give it as a node's `data`, or as "
                "data.train"
            )
        return value

    def write(self, table: Any, name: str, columns: Sequence[str] | None) -> dict[str, Any]:
        """The file's settings. `columns` name those of a bare array."""
        from launcher.inputs.table_writer import write_table  # imports Arrow

        # Warnings name the file, so its name tells which table it is.
        stem = self._folder / str(len(self._names)) / re.sub(r"[^A-Za-z0-9]+", "-", name)[:200]
        stem.parent.mkdir()
        path = write_table(table, stem, name, columns, self._data)
        self._names[str(path)] = name
        if path.suffix == ".libsvm":
            self.sparse_widths.add((table[0] if isinstance(table, tuple) else table).shape[1])
            if len(self.sparse_widths) > 1:
                widths = " and ".join(f"{width:,}" for width in sorted(self.sparse_widths))
                raise InputError(f"sparse matrices have {widths} columns; give all the same ones")
        return {"file": str(path), "format": path.suffix[1:], "skip_rows": 0, "first_index": 1}


def data_section(source: RunSource, overrides: Mapping[str, Any]) -> dict[str, Any]:
    """Before it is validated, since it says what an array's columns are called."""
    is_file = not isinstance(source, Mapping)
    if is_file and not any(map(holds_table, overrides.values())):
        return {}
    content = source if isinstance(source, Mapping) else Document.read(Path(source)).content
    section = overrides.get("data", content.get("data"))
    changed = {k.removeprefix("data."): v for k, v in overrides.items() if k.startswith("data.")}
    return (dict(section) if isinstance(section, Mapping) else {}) | changed
