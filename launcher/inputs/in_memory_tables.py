"""This module lets DataFrames and arrays stand wherever a run's settings take a data file.

Nodes are other processes, so each table becomes a file in a private temporary folder. It is then
read and checked by the same code as any other file.
"""

import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Self

from dsbo_node.common.errors import InputError
from dsbo_node.config.document import SettingsDocument
from dsbo_node.config.run import RunSource
from dsbo_node.config.table_files import SplitFiles

KeyPath = tuple[str, ...]  # This is a dotted key in parts, such as ("data", "train").

_SPLITS = ("train", "val", "test")
_KEYS_THAT_TAKE_MATRICES = (
    ("topology", "weights"),
    ("topology", "edges"),
    ("topology", "sequence"),
)


class TemporaryTableFiles:
    """This class writes tables into `folder`. `data_section` is the `data` of the run's settings.

    Attributes:
        sparse_widths: The number of columns of the sparse matrices written so far, if any.
    """

    def __init__(self, folder: Path, data_section: Mapping[str, Any]) -> None:
        self._folder = folder
        self._data_section = data_section
        self._count = 0
        self.sparse_widths: set[int] = set()

    @classmethod
    @contextmanager
    def temporary(cls, data_section: Mapping[str, Any]) -> Iterator[Self]:
        """Provide an instance whose files last for the `with` block."""
        with tempfile.TemporaryDirectory(prefix="dsbo-") as folder:
            yield cls(Path(folder), data_section)

    @property
    def has_files(self) -> bool:
        return self._count > 0

    def replace_tables(self, value: Any, key_path: KeyPath = (), columns: Any = None) -> Any:
        """Return a copy of some settings in which a file stands for each table.

        Args:
            value: The settings, or a part of them.
            key_path: The key at which `value` stands.
            columns: The `columns` of the nearest enclosing section that has any.
        """
        if _takes_data_file(key_path) and is_table(value):
            return self._replace_table(value, key_path, columns)
        if isinstance(value, Mapping):
            columns = value.get("columns", columns)
            replaced = {
                key: self.replace_tables(item, (*key_path, str(key)), columns)
                for key, item in value.items()
            }
            if _takes_data_file((*key_path, "file")) and is_table(value.get("file")):
                replaced["shown_as"] = _name_table((*key_path, "file"))
            return replaced
        _refuse_misplaced_table(value, key_path)
        return value

    def replace_overrides(self, overrides: Mapping[str, Any]) -> dict[str, Any]:
        """Do what `replace_tables` does, for settings that are given by their dotted keys."""
        replaced = {}
        for key, value in overrides.items():
            key_path = tuple(key.split("."))
            replaced[key] = self.replace_tables(value, key_path)
            if key_path[-1] == "file" and _takes_data_file(key_path) and is_table(value):
                replaced[".".join([*key_path[:-1], "shown_as"])] = _name_table(key_path)
        return replaced

    def write(self, table: Any, label: str, columns: Sequence[str] | None) -> dict[str, Any]:
        """Write one table, and return the settings under which its file is read.

        `label` names the table in messages, and `columns` names the columns of a bare array.
        """
        from launcher.inputs.table_writer import write_table  # This imports Arrow.

        self._count += 1
        stem = self._folder / f"table-{self._count}"
        path = write_table(table, stem, label, columns, self._data_section)
        file_format = path.suffix.removeprefix(".")
        if file_format == "libsvm":
            matrix = table[0] if isinstance(table, tuple) else table
            self._record_sparse_width(matrix.shape[1])
        return {
            "file": str(path),
            "shown_as": label,
            "format": file_format,
            "skip_rows": 0,
            "first_index": 1,
        }

    def _replace_table(self, table: Any, key_path: KeyPath, columns: Any) -> Any:
        """Write a table, and return its file in the form that this key takes."""
        if columns is None:
            columns = self._data_section.get("columns")
        label = _name_table(key_path)
        file_settings = self.write(table, label, None if columns is None else list(columns))
        if key_path[-1] == "file":
            return file_settings["file"]
        if key_path[-1] in _SPLITS:
            return file_settings
        return {"train": file_settings}

    def _record_sparse_width(self, width: int) -> None:
        self.sparse_widths.add(width)
        if len(self.sparse_widths) > 1:
            widths = " and ".join(f"{each:,}" for each in sorted(self.sparse_widths))
            raise InputError(f"sparse matrices have {widths} columns; give all the same ones")


def peek_data_section(source: RunSource, overrides: Mapping[str, Any]) -> dict[str, Any]:
    """Return the `data` settings before they are validated, since they name an array's columns."""
    if isinstance(source, Mapping):
        settings = source
    elif any(_contains_table(value) for value in overrides.values()):
        settings = SettingsDocument.read(Path(source)).content
    else:
        return {}  # There is no table in memory, so the file need not be read twice.
    given = overrides.get("data", settings.get("data"))
    section = dict(given) if isinstance(given, Mapping) else {}
    for key, value in overrides.items():
        if key.startswith("data."):
            section[key.removeprefix("data.")] = value
    return section


def is_table(value: Any) -> bool:
    """Tell whether this is a DataFrame, an array, a dict of columns, or (features, targets)."""
    if isinstance(value, Mapping):
        # A dict such as {"train": array, "test": array} is a section of the settings.
        is_section = value.keys() <= {*SplitFiles.model_fields, "file"}
        return not is_section and all(_is_array(item) for item in value.values())
    if isinstance(value, tuple):
        return len(value) == 2 and _is_array(value[0])
    return _is_array(value)


def _name_table(key_path: KeyPath) -> str:
    """Return what messages call a table, since its temporary path means nothing to the user."""
    return f"the table at {'.'.join(key_path)}"


def _contains_table(value: Any) -> bool:
    if is_table(value):
        return True
    return isinstance(value, Mapping) and any(_contains_table(item) for item in value.values())


def _is_array(value: Any) -> bool:
    return hasattr(value, "__arrow_c_stream__") or _count_axes(value) > 0


def _count_axes(value: Any) -> int:
    if isinstance(value, type):  # A class may have `shape` as a property.
        return 0
    return len(getattr(value, "shape", ()))


def _takes_data_file(key_path: KeyPath) -> bool:
    match key_path:
        case ("topology", "nodes", _, "data"):
            return True
        case (*_, "data", split) | (*_, "data", split, "file"):
            return split in _SPLITS
    return False


def _refuse_misplaced_table(value: Any, key_path: KeyPath) -> None:
    """Refuse a table at a key that takes none, where validation's message would quote its rows."""
    if key_path[:2] in _KEYS_THAT_TAKE_MATRICES:
        return
    is_sequence = isinstance(value, list | tuple) and not _takes_data_file(key_path)
    items = value if is_sequence else [value]
    if any(_count_axes(item) > 1 for item in items):
        raise InputError(
            f"{'.'.join(key_path)}: a table cannot stand here; give it as a node's `data`, or as "
            "data.train"
        )
